/* What a runner says of files, as the API shows it. */
#pragma once

#include "supervisor/http/exchange.h"

/* Takes one off the fields. NULL if it is empty. */
json_t *entry_take(struct slice *fields);

/* Opens a call for the file. Its ERROR goes to the client, unless the listener is to take it. */
void entries_ask(struct exchange *exchange, struct file_request file, exchange_listener *listener);

/* For that listener: returns whether all has come, into the first of the exchange's outputs. */
bool entries_collect(struct exchange *exchange, const struct msg *msg);

/* Each empties that again. */
json_t *entries_take_one(struct exchange *exchange);
json_t *entries_take_listing(struct exchange *exchange);

/* Of an entry, with a link followed. */
bool entry_is_folder(const json_t *entry);
