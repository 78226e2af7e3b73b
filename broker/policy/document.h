/* A YAML file as a tree of untyped text. Aliases, tags and repeated keys are refused here. */
#pragma once

#include "broker/policy/reader.h"

const struct node *document_parse(struct reader *reader, struct slice yaml);
