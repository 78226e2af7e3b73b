/* A file's bytes as the reply, for the adapters. */
#pragma once

#include "supervisor/http/exchange.h"

/* `type` may be NULL. */
void files_download(struct exchange *exchange, struct file_request file, const char *type);
