#include "broker/monitor/persons.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>

#include "broker/monitor/children.h"
#include "broker/monitor/monitor.h"
#include "broker/policy/credential.h"
#include "broker/policy/decide.h"
#include "common/base/peer.h"
#include "common/wire/journal.h"

#define LOOKUPS_MAX 32
#define LOOKUP_TIMEOUT_MS (10 * SECOND_MS)

static struct lookup {
	struct task task; /* first, so that the one can stand for the other */
	uint64_t uid, group;
} lookups[LOOKUPS_MAX];

static void prove(const struct person *person, char proof[static PROOF_SIZE])
{
	uint8_t hash[crypto_generichash_BYTES_MIN];
	char text[4 * NAME_MAX_LENGTH];

	snprintf(text, sizeof(text), "%" PRIu64 " %" PRIu64 " %" PRIu64 " %s", person->uid,
		 person->gid, person->group, person->name);
	crypto_generichash(hash, sizeof(hash), (const uint8_t *)text, strlen(text),
			   server.proof_secret.bytes, server.proof_secret.size);
	sodium_bin2base64(proof, PROOF_SIZE, hash, sizeof(hash),
			  sodium_base64_VARIANT_URLSAFE_NO_PADDING);
}

static int check_proof(const struct person *person, struct error *err)
{
	char proof[PROOF_SIZE];

	prove(person, proof);
	if (strlen(person->proof) == PROOF_SIZE - 1 &&
	    sodium_memcmp(proof, person->proof, PROOF_SIZE) == 0)
		return 0;
	return error_set(err, ERR_DENIED, "uid %" PRIu64 " has not called this server",
			 person->uid);
}

/* A listener and a socket pair would each give the monitor's own credentials as their peer's. */
static int family_of(int fd)
{
	struct address ours = { .size = sizeof(ours.local) }, theirs = ours;

	if (getsockname(fd, &ours.any, &ours.size) < 0 ||
	    getpeername(fd, &theirs.any, &theirs.size) < 0)
		return AF_UNSPEC;
	for (size_t i = 0; i < listeners.count; i++)
		if (listeners.addresses[i].size == ours.size &&
		    memcmp(&listeners.addresses[i].local, &ours.local,
			   MIN(ours.size, sizeof(ours.local))) == 0)
			return ours.any.sa_family;
	return AF_UNSPEC;
}

static int read_peer(int fd, struct identity *identity)
{
	static uint32_t groups[1 + NGROUPS_MAX];
	socklen_t groups_size = sizeof(groups) - sizeof(*groups);
	struct ucred peer;
	socklen_t size = sizeof(peer);
	int family = family_of(fd);

	if (family == AF_UNSPEC)
		return -1;
	/* A server with tenants may have a proxy in front, whose account would stand for anyone. */
	if (family != AF_UNIX) {
		*identity = (struct identity){ .is_local = true, .gid = NO_ID, .group = NO_ID };
		return policy->is_keyless ? peer_of_connection(fd, &identity->uid) : -1;
	}
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups + 1, &groups_size) < 0)
		return -1;
	groups[0] = peer.gid;
	*identity = (struct identity){
		.is_local = true,
		.uid = peer.uid,
		.gid = peer.gid,
		.group = decide_group(policy,
				      (struct ids){ groups, 1 + groups_size / sizeof(*groups) }),
	};
	return 0;
}

int persons_answer_peer(int socket)
{
	struct credential credential = { 0 };
	const struct identity *peer = &credential.identity;
	char token[KEY_MAX + 1] = "";

	loop_interrupt_closes();

	AUTO_FD int fd = fd_receive(socket);

	if (fd < 0 && errno != EBADMSG)
		return errno == EAGAIN ? 0 : -1;
	if (fd >= 0 && read_peer(fd, &credential.identity) == 0) {
		prove(&(struct person){ peer->uid, peer->gid, peer->group, "" }, credential.proof);
		credential_seal(&credential, server.token_secret, token);
	}
	fd_close(&fd);
	return send(socket, token, strlen(token) + 1, MSG_NOSIGNAL) > 0 ? 0 : -1;
}

static void on_looked_up(struct task *task, const struct error *failure)
{
	const struct lookup *lookup = (struct lookup *)task;
	AUTO_ARENA struct arena arena = { 0 };
	struct error err = failure ? *failure : (struct error){ 0 };
	char proof[PROOF_SIZE];
	struct msg answer;

	if (failure ||
	    journal_expect(task->output, &(uint64_t){ 0 }, MSG_PERSON, &arena, &answer, &err) < 0) {
		error_prefix(&err, "look up uid %" PRIu64, lookup->uid);
		task_answer(task, msg_of_error(0, &err));
		return;
	}
	answer.person.uid = lookup->uid;
	answer.person.group = lookup->group;
	prove(&answer.person, proof);
	answer.person.proof = proof;
	task_answer(task, answer);
}

int persons_look_up(const struct msg *request, struct error *err)
{
	const struct person *person = &request->person;
	struct lookup *lookup = lookups;
	char uid[32], gid[32];

	if (check_proof(person, err) < 0)
		return -1;
	while (lookup->task.child.pid)
		if (++lookup == lookups + LOOKUPS_MAX)
			return error_set(err, ERR_UNAVAILABLE,
					 "the system's list of users is slow to answer");
	*lookup = (struct lookup){ { .on_done = on_looked_up, .request_id = request->id },
				   person->uid,
				   person->group };
	snprintf(uid, sizeof(uid), "%" PRIu64, person->uid);
	snprintf(gid, sizeof(gid), "%" PRIu64, person->gid);
	return task_start(&lookup->task, PROGRAM_SETUP,
			  (const char *[]){ "--look-up", uid, gid, NULL }, -1, LOOKUP_TIMEOUT_MS,
			  err);
}

const struct person *persons_check(const struct msg *request, struct error *err)
{
	const struct person *person = &request->person;
	const struct identity identity = { .is_local = true,
					   .uid = (uint32_t)person->uid,
					   .group = (uint32_t)person->group };
	const struct tenant *tenant = policy_tenant(policy, request->start.tenant);

	/* With tenants, that is nobody. */
	if (!tenant || !tenant->is_per_user)
		return &policy->owner;
	if (check_proof(person, err) < 0)
		return NULL;
	if (decide_tenant(policy, &identity) == tenant)
		return person;
	error_set(err, ERR_DENIED, "uid %" PRIu64 " is not of tenant %s", person->uid,
		  tenant->name);
	return NULL;
}
