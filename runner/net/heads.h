/* The HTTP heads that the proxy reads: a job's CONNECT or plain request, and a host's reply. */
#pragma once

#include "common/wire/message.h"

#define REQUEST_HEAD_MAX (32 * KIB)

struct proxy_request {
	char host[HOST_NAME_LENGTH_MAX + 1];
	uint64_t port;
	bool is_connect;
};

/*
 * 0 until the head is whole. With 1, `bytes` has become what to send to the host: for plain HTTP
 * the head as a server expects it, and in either case whatever came after.
 */
int request_parse(struct buffer *bytes, struct proxy_request *request, struct error *err);

/*
 * Moves the bytes of a reply to plain HTTP from `held` to `out`, with a head that tells the client
 * not to use the connection again. 0 while the head is still to come; -1 if memory ran out.
 */
int reply_pass(struct buffer *held, struct buffer *out);
