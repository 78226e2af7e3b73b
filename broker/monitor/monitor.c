#include "broker/monitor/monitor.h"

struct server server;
struct policy *policy;
struct link *core;
struct listeners listeners;

void monitor_answer(uint64_t id, struct msg answer)
{
	answer.id = id;
	link_send(core, &answer);
}
