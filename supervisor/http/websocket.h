/* A server's side of WebSocket frames, as in RFC 6455, with no extensions. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

#define WEBSOCKET_MESSAGE_MAX MIB

enum websocket_opcode {
	WEBSOCKET_MORE,
	WEBSOCKET_TEXT,
	WEBSOCKET_BINARY,
	WEBSOCKET_CLOSE = 8,
	WEBSOCKET_PING,
	WEBSOCKET_PONG
};

/* Zero is a new one. */
struct websocket {
	struct buffer unread, message;
	size_t taken;   /* of `unread`, by the last frame */
	uint8_t opcode; /* of the message that is still coming */
	bool is_whole;  /* that one has been given out */
};

/* Takes a whole message or a control frame off `unread`, and returns its opcode; or 0 for none. */
int websocket_take(struct websocket *socket, struct slice *payload, struct error *err);

int websocket_write(struct buffer *out, enum websocket_opcode opcode, struct slice payload);
void websocket_done(struct websocket *socket);
