#include "runner/jobs/hints.h"

#include "runner/attached.h"
#include "runner/uplink.h"

enum restriction {
	NO_PTRACE,
	NO_NAMESPACES,
	NO_NETWORK,
};

/* Each applies if the output has both of its phrases. */
static const struct {
	enum restriction restriction;
	const char *phrases[2];
} signs[] = {
	{ NO_PTRACE, { "ptrace", "not permitted" } },
	{ NO_PTRACE, { "ptrace", "LeakSanitizer has encountered a fatal error" } },
	{ NO_NAMESPACES, { "unshare", "not permitted" } },
	{ NO_NAMESPACES, { "new namespace", "not permitted" } },
	{ NO_NAMESPACES, { "new namespace", "No permissions" } }, /* bubblewrap */
	{ NO_NAMESPACES, { "No usable sandbox", "" } },           /* Chromium */
	{ NO_NAMESPACES, { "SUID sandbox helper", "" } },
	{ NO_NETWORK, { "Network is unreachable", "" } },
	{ NO_NETWORK, { "Temporary failure", "resol" } }, /* glibc, and apt */
	{ NO_NETWORK, { "Could not resolve host", "" } }, /* curl, git and ssh */
	{ NO_NETWORK, { "getaddrinfo EAI_AGAIN", "" } },  /* Node */
	{ NO_NETWORK, { "UnknownHostException", "" } },   /* Java */
	{ NO_NETWORK, { "dial tcp: lookup", "" } },       /* Go */
};

void last_output_add(struct last_output *last, struct slice bytes)
{
	size_t added = MIN(bytes.size, sizeof(last->bytes));
	size_t kept = MIN(last->size, sizeof(last->bytes) - added);

	memmove(last->bytes, last->bytes + last->size - kept, kept);
	memcpy(last->bytes + kept, bytes.bytes + bytes.size - added, added);
	last->size = kept + added;
}

static bool has(const struct last_output *last, const char *phrase)
{
	return memmem(last->bytes, last->size, phrase, strlen(phrase));
}

/* NULL if this sandbox has no such restriction. */
static const char *hint_for(enum restriction restriction, bool has_refusal)
{
	if (restriction == NO_PTRACE)
		return uplink_setup.seccomp == SECCOMP_NONE || uplink_setup.seccomp == SECCOMP_DEBUG
			       ? NULL
			       : "debuggers and leak checks need ptrace, which only a sandbox "
				 "with `seccomp: debug` (--seccomp debug) allows";
	if (restriction == NO_NAMESPACES)
		return uplink_setup.seccomp == SECCOMP_NONE
			       ? NULL
			       : "a job cannot make namespaces, so turn off the program's own "
				 "sandbox, as Chromium's --no-sandbox does";
	if (runner_is_attached || uplink_setup.may_have_network)
		return NULL;
	if (!uplink_setup.has_proxy)
		return "the sandbox has no network unless `egress` (--egress) allows a host";
	/* The message names those that were refused. */
	return has_refusal ? NULL
			   : "a job reaches other hosts only over TCP, by name or through the HTTP "
			     "proxy in $https_proxy";
}

void hints_add(const struct last_output *last, bool has_refusal, struct error *note)
{
	for (size_t i = 0; i < COUNT(signs); i++) {
		const char *hint = hint_for(signs[i].restriction, has_refusal);

		if (hint && has(last, signs[i].phrases[0]) && has(last, signs[i].phrases[1])) {
			error_append(note, "%s%s", *note->message ? "; " : "", hint);
			return;
		}
	}
}
