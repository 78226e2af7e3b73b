/* A job's lookup. */
#include "runner/net/dns.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct slice input, struct arena *arena UNUSED)
{
	struct dns_query query;

	if (!dns_read(input, &query))
		return;
	must(!*query.host || text_is_made_of(query.host, CHARS_LOWER CHARS_DIGIT ".-_"));

	struct slice answer = dns_answer(&query, true, htonl(INADDR_LOOPBACK));

	must(answer.size <= DNS_MESSAGE_MAX && memcmp(answer.bytes, input.bytes, 2) == 0);
	/* So two resolvers cannot answer each other for ever. */
	must(!dns_read(answer, &(struct dns_query){ 0 }));
}
