#include "broker/core/net/network.h"

#include "broker/core/net/dial.h"
#include "broker/core/net/ports.h"

void network_free(struct sandbox *sandbox)
{
	struct network *network = sandbox->network;

	if (!network)
		return;
	for (size_t i = 0; i < COUNT(network->ends); i++)
		if (network->ends[i])
			end_free(network->ends[i]);
	ports_free(sandbox);
	free(network);
	sandbox->network = NULL;
}

void network_follow_policy(struct sandbox *sandbox)
{
	if (!sandbox->network)
		return;
	ports_follow_policy(sandbox);
	for (size_t i = 0; i < TUNNELS_MAX; i++)
		if (sandbox->network->ends[i])
			dial_follow_policy(sandbox->network->ends[i]);
}

static int open_outward(struct sandbox *sandbox, const struct msg *msg, struct error *err)
{
	struct end *end = end_new(sandbox, msg->id, false);

	if (!end)
		return error_no_memory(err);
	dial_start(end, msg->connect.host, msg->connect.port);
	return 0;
}

int network_from_runner(struct sandbox *sandbox, const struct msg *msg, struct error *err)
{
	bool is_known = sandbox->network && msg->id >= FIRST_OUTWARD_ID &&
			msg->id < FIRST_INWARD_ID + TUNNELS_MAX;
	struct end *end = is_known ? sandbox->network->ends[msg->id - FIRST_OUTWARD_ID] : NULL;

	if (msg->type == MSG_ASK_NAME && sandbox->was_ready)
		return dial_answer_name(sandbox, msg, err);
	if (!end && msg->type == MSG_CONNECT && msg->id < FIRST_INWARD_ID && !msg->connect.is_udp &&
	    sandbox->was_ready)
		return open_outward(sandbox, msg, err);
	if (!end || (end->dial && msg->type != MSG_CLOSE))
		return error_set(err, ERR_INVALID, "it sent %s out of turn", msg_name(msg->type));
	if (tunnel_receive(&end->tunnel, msg, err) < 0)
		return -1;
	end_advance(end);
	return 0;
}
