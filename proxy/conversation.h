/*
 * The HTTP between a job and a host that has credentials, as bytes in and bytes out. Both are
 * hostile. One request is under way at a time, and each is checked and written anew.
 */
#pragma once

#include "common/http/reader.h"
#include "common/net/egress.h"
#include "proxy/mask.h"

struct conversation {
	struct destination host;
	struct strings headers; /* whole lines, to add */
	struct buffer to_host, to_job;
	struct buffer unread; /* the job's, while its last request is being answered */
	bool is_retired;
	bool is_over; /* once `to_job` is written */
	bool is_cut;  /* and that is not all of an answer */

	struct http_reader request, response;
	struct mask mask;
	bool wants_websocket, is_websocket, has_answered, is_chunking;
};

/* `hidden` are the texts that the job must not get. Both lists must outlive it. */
void conversation_init(struct conversation *it, const struct destination *host,
		       struct strings headers, struct strings hidden);
void conversation_done(struct conversation *it);

void conversation_from_job(struct conversation *it, struct slice bytes);
void conversation_from_host(struct conversation *it, struct slice bytes);
void conversation_end_of_host(struct conversation *it);

/* Answers in the host's place, unless it has begun to, and ends it. */
void conversation_refuse(struct conversation *it, unsigned status, const char *why);

/* No request but the one under way gets the credential. */
void conversation_retire(struct conversation *it);
