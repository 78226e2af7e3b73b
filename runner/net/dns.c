#include "runner/net/dns.h"

#include <arpa/nameser.h>
#include <resolv.h>

#include "common/net/egress.h"

#define TTL_S 5

bool dns_read(struct slice message, struct dns_query *query)
{
	char name[NS_MAXDNAME];
	struct destination wanted;
	struct error no_host;
	HEADER header;

	if (message.size < sizeof(header))
		return false;
	memcpy(&header, message.bytes, sizeof(header));

	int length = dn_expand(message.bytes, message.bytes + message.size,
			       message.bytes + sizeof(header), name, sizeof(name));

	if (header.qr || header.opcode != ns_o_query || ntohs(header.qdcount) != 1 || length < 0 ||
	    sizeof(header) + (size_t)length + NS_QFIXEDSZ > message.size)
		return false;
	*query = (struct dns_query){ .size = sizeof(header) + (size_t)length + NS_QFIXEDSZ };
	if (query->size > sizeof(header) + NS_MAXCDNAME + NS_QFIXEDSZ)
		return false;
	memcpy(query->bytes, message.bytes, query->size);
	query->wants_ipv4 = memcmp(query->bytes + query->size - NS_QFIXEDSZ,
				   (uint8_t[]){ 0, ns_t_a, 0, ns_c_in }, NS_QFIXEDSZ) == 0;
	if (destination_parse(name, 1, &wanted, &no_host) == 0 && !wanted.is_literal)
		memcpy(query->host, wanted.host, sizeof(query->host));
	return true;
}

struct slice dns_answer(struct dns_query *query, bool exists, in_addr_t address)
{
	/* Its name is a pointer to the question's. */
	const uint8_t record[] = {
		NS_CMPRSFLGS, NS_HFIXEDSZ, 0, ns_t_a, 0, ns_c_in, 0, 0, 0, TTL_S, 0, sizeof(address)
	};
	HEADER asked;

	memcpy(&asked, query->bytes, sizeof(asked));

	const HEADER header = { .id = asked.id,
				.qr = 1,
				.aa = 1,
				.rd = asked.rd,
				.ra = 1,
				.rcode = exists ? ns_r_noerror : ns_r_nxdomain,
				.qdcount = htons(1),
				.ancount = htons(address != 0) };

	memcpy(query->bytes, &header, sizeof(header));
	memcpy(mempcpy(query->bytes + query->size, record, sizeof(record)), &address,
	       sizeof(address));
	return (struct slice){ query->bytes,
			       query->size + (address ? sizeof(record) + sizeof(address) : 0) };
}
