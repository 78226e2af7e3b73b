#include "supervisor/http/websocket.h"

#define FINAL 0x80
#define RESERVED 0x70
#define OPCODE 0x0f
#define MASKED 0x80
#define MASK_SIZE 4
#define SHORT_MAX 125
#define HAS_16_BITS 126
#define HAS_64_BITS 127

/* Unmasks it in place. It stays in `unread` until the next is taken. */
static int take_frame(struct websocket *socket, uint8_t *first, struct slice *payload,
		      struct error *err)
{
	struct buffer *unread = &socket->unread;

	buffer_consume(unread, socket->taken);
	socket->taken = 0;

	uint8_t *bytes = unconst(buffer_bytes(unread));

	if (buffer_size(unread) < 2)
		return 0;

	uint64_t size = bytes[1] & HAS_64_BITS;
	size_t digits = size == HAS_16_BITS   ? 2
			: size == HAS_64_BITS ? 8
					      : 0,
	       head = 2 + digits + MASK_SIZE;

	if (!(bytes[1] & MASKED) || (bytes[0] & RESERVED))
		return error_set(err, ERR_INVALID, "a frame has no mask, or a reserved bit");
	if (buffer_size(unread) < head)
		return 0;
	for (size_t i = 0; i < digits; i++)
		size = (i ? size << 8 : 0) | bytes[2 + i];
	if (size > WEBSOCKET_MESSAGE_MAX)
		return error_set(err, ERR_TOO_LARGE, "a message is over 1 MiB");
	if (buffer_size(unread) - head < size)
		return 0;
	for (size_t i = 0; i < size; i++)
		bytes[head + i] ^= bytes[head - MASK_SIZE + i % MASK_SIZE];
	*first = *bytes;
	*payload = (struct slice){ bytes + head, size };
	socket->taken = head + size;
	return 1;
}

int websocket_take(struct websocket *socket, struct slice *payload, struct error *err)
{
	uint8_t first = 0;
	int taken;

	if (socket->is_whole) {
		buffer_done(&socket->message);
		socket->opcode = socket->is_whole = 0;
	}
	while ((taken = take_frame(socket, &first, payload, err)) > 0) {
		uint8_t opcode = first & OPCODE;

		if (opcode >= WEBSOCKET_CLOSE && opcode <= WEBSOCKET_PONG && (first & FINAL) &&
		    payload->size <= SHORT_MAX)
			return opcode;
		if (opcode > WEBSOCKET_BINARY || !opcode == !socket->opcode)
			return error_set(err, ERR_INVALID,
					 "a frame is of an unknown kind, or out of turn");
		if (buffer_size(&socket->message) + payload->size > WEBSOCKET_MESSAGE_MAX)
			return error_set(err, ERR_TOO_LARGE, "a message is over 1 MiB");
		if (buffer_append(&socket->message, payload->bytes, payload->size) < 0)
			return error_no_memory(err);
		socket->opcode = socket->opcode ?: opcode;
		*payload = buffer_slice(&socket->message);
		if ((socket->is_whole = first & FINAL))
			return socket->opcode;
	}
	return taken;
}

int websocket_write(struct buffer *out, enum websocket_opcode opcode, struct slice payload)
{
	size_t digits = payload.size <= SHORT_MAX ? 0 : payload.size <= UINT16_MAX ? 2 : 8;
	uint8_t head[2 + 8] = { (uint8_t)(FINAL | opcode), !digits       ? (uint8_t)payload.size
							   : digits == 2 ? HAS_16_BITS
									 : HAS_64_BITS };

	for (size_t i = 0; i < digits; i++)
		head[2 + i] = (uint8_t)((uint64_t)payload.size >> 8 * (digits - 1 - i));
	return buffer_append(out, head, 2 + digits) < 0
		       ? -1
		       : buffer_append(out, payload.bytes, payload.size);
}

void websocket_done(struct websocket *socket)
{
	buffer_done(&socket->unread);
	buffer_done(&socket->message);
}
