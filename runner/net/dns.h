/* As much of DNS's format as it takes to give one address, or none. */
#pragma once

#include <netinet/in.h>

#include "common/wire/message.h"

#define DNS_MESSAGE_MAX 512

struct dns_query {
	uint8_t bytes[DNS_MESSAGE_MAX]; /* its header and question, and later the answer */
	size_t size;
	bool wants_ipv4;
	char host[HOST_NAME_LENGTH_MAX + 1]; /* in lower case; empty if it is no host's name */
};

/* False unless it is a query with one question. */
bool dns_read(struct slice message, struct dns_query *query);

/* An address of 0 is none. It borrows from the query. */
struct slice dns_answer(struct dns_query *query, bool exists, in_addr_t address);
