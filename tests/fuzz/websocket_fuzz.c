/* What a client sends, in pieces of the size that the first byte gives. */
#include "supervisor/http/websocket.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct slice input, struct arena *arena UNUSED)
{
	AUTO_BUFFER struct buffer echo = { 0 };
	struct websocket socket = { 0 };
	size_t step = input.size ? 1U + *input.bytes : 1;
	struct slice payload;
	struct error err;
	int opcode = 0;

	for (size_t at = 1; at < input.size && opcode == 0; at += step) {
		must(buffer_append(&socket.unread, input.bytes + at, MIN(step, input.size - at)) ==
		     0);
		while ((opcode = websocket_take(&socket, &payload, &err)) > 0)
			must(websocket_write(&echo, (enum websocket_opcode)opcode, payload) == 0);
	}
	must(buffer_size(&echo) <= input.size);
	websocket_done(&socket);
}
