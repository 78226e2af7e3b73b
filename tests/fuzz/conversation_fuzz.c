/* JOB|HOST|JOB|HOST...: what each side of a connection with a credential sends, in turn. */
#include "proxy/conversation.h"
#include "tests/fuzz/fuzz.h"

#define VALUE "zq81-secret"
#define HOST "a.test"

/* Whatever the job sent, the host reads only requests for itself, each with the one credential. */
static int check_request(void *owner UNUSED, struct http_reader *request, struct error *err UNUSED)
{
	size_t hosts = 0, credentials = 0;

	for (const struct http_header *each = request->headers;
	     each < request->headers + request->count; each++) {
		hosts += strcasecmp(each->name, "Host") == 0;
		credentials += strcasecmp(each->name, "X-Key") == 0;
	}
	must(hosts == 1 && credentials == 1 && *request->start == '/');
	must(strncasecmp(http_reader_find(request, "Host"), HOST, strlen(HOST)) == 0);
	must(streq(http_reader_find(request, "X-Key"), VALUE));
	return 0;
}

static int ignore(void *owner UNUSED, struct slice bytes UNUSED, struct error *err UNUSED)
{
	return 0;
}

static void check_requests(struct slice sent, bool may_be_upgraded)
{
	static const struct http_handler handler = { check_request, ignore };
	struct http_reader host;
	struct error err;

	for (http_reader_init(&host, HTTP_REQUEST, &handler, NULL); sent.size;
	     http_reader_next(&host)) {
		must(http_reader_feed(&host, &sent, &err) == 0 || err.code == ERR_TOO_LARGE);
		if (!host.has_ended || (may_be_upgraded && host.parser.upgrade))
			break;
	}
	http_reader_done(&host);
}

void fuzz(struct slice input, struct arena *arena)
{
	struct conversation it;

	conversation_init(&it, &(struct destination){ HOST, 443 },
			  (struct strings){ (const char *[]){ "X-Key: " VALUE }, 1 },
			  (struct strings){ (const char *[]){ VALUE }, 1 });
	for (bool is_jobs = true; input.size && !it.is_over; is_jobs = !is_jobs)
		for (struct slice part = take_part(&input, arena); part.size && !it.is_over;)
			(is_jobs ? conversation_from_job
				 : conversation_from_host)(&it, take_piece(&part));
	if (!it.is_over)
		conversation_end_of_host(&it);
	check_requests(buffer_slice(&it.to_host), it.is_websocket);
	must(!memmem(buffer_bytes(&it.to_job), buffer_size(&it.to_job), VALUE, strlen(VALUE)));
	conversation_done(&it);
}
