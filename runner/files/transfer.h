/*
 * File transfers run in a child of the runner, in plain blocking code, with the bytes on standard
 * input or output. They have a job's rights and no more, so no path needs to be kept from them.
 */
#pragma once

#include "common/wire/message.h"

/* `input_is_whole` becomes true before standard input ends, unless the upload was cut short. */
int transfer_run(const struct file_request *request, const volatile uint8_t *input_is_whole,
		 struct error *err);
