/*
 * File transfers run in a child of the runner, in plain blocking code, with the bytes on standard
 * input or output. They have a job's rights and no more, so no path needs to be kept from them.
 */
#pragma once

#include "common/wire/message.h"

int transfer_run(const struct file_request *request, struct error *err);
