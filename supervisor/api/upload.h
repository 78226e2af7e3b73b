/* Writes a body to a file, or each part of a multipart body to its own, as it comes. */
#pragma once

#include "supervisor/http/exchange.h"

/* Gives the path for a part's file name, which is NULL for a plain body. NULL for none. */
typedef const char *upload_placer(struct exchange *exchange, const char *name);

/* `file` has the owner and the metadata, which must last. `then` finds the entries in `collected`.
 */
void upload_start(struct exchange *exchange, struct file_request file, upload_placer *place,
		  exchange_action *then);
