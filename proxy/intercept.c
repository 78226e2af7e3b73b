#include "proxy/intercept.h"

#include <gnutls/x509.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>

#include "common/base/base64.h"
#include "common/base/log.h"
#include "common/net/secret.h"
#include "common/wire/limits.h"
#include "proxy/authority.h"
#include "proxy/conversation.h"

#define PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"
#define HANDSHAKE_MS (20 * SECOND_MS)
/* Closing on unread bytes would destroy the last answer, so the job gets this long to leave. */
#define LEAVING_MS (2 * SECOND_MS)
#define RECORD_MAX (16 * KIB)
#define HANDSHAKE_RECORD 22 /* the first byte of TLS */

static struct credential {
	struct strings hosts;
	const char *header;          /* NULL if the value could not be read */
	const char *value, *encoded; /* the second is for Basic, or NULL */
} credentials[SECRETS_IN_FORCE_MAX];

static size_t credential_count;
static gnutls_certificate_credentials_t roots;
static gnutls_priority_t priorities;
static atomic_size_t running;

struct side {
	int fd;
	gnutls_session_t tls;
	struct buffer *unsent;
	bool cannot_write;
	bool is_cut; /* it ended with no word from its TLS, so more may have been meant */
};

struct interception {
	struct side job, host;
	gnutls_certificate_credentials_t certificate;
	const char *headers[SECRETS_IN_FORCE_MAX], *hidden[2 * SECRETS_IN_FORCE_MAX];
	struct conversation conversation;
};

static const char *text_of(const struct buffer *bytes, struct arena *arena)
{
	return arena_text(arena, (const char *)buffer_bytes(bytes), buffer_size(bytes));
}

int intercept_add(const struct secret *secret, struct arena *arena, struct error *err)
{
	AUTO_BUFFER struct buffer value = { 0 }, encoded = { 0 };
	const char *mark = strstr(secret->header, SECRET_MARK);
	struct credential *added = &credentials[credential_count];

	if (!mark || credential_count++ == COUNT(credentials))
		return error_set(err, ERR_INVALID, "the monitor sent a credential out of turn");
	*added = (struct credential){ secret->hosts };
	if (secret_read(secret, &value, err) < 0) {
		log_line("%s", err->message);
		return 0;
	}
	added->value = text_of(&value, arena);

	const char *value_text = added->value ?: "";
	const char *login = streq(secret->user, SECRET_MARK)
				    ? arena_printf(arena, "%s:", value_text)
				    : arena_printf(arena, "%s:%s", secret->user, value_text);

	if (!login || (secret->is_basic && (base64_encode(slice_of_text(login), &encoded) < 0 ||
					    !(added->encoded = text_of(&encoded, arena)))))
		return error_no_memory(err);
	added->header =
		arena_printf(arena, "%.*s%s%s", (int)(mark - secret->header), secret->header,
			     added->encoded ?: value_text, mark + strlen(SECRET_MARK));
	return arena->has_failed ? error_no_memory(err) : 0;
}

static int load_certificates(const struct egress_rules *rules, struct error *err)
{
	if (gnutls_certificate_allocate_credentials(&roots) < 0 ||
	    gnutls_priority_init(&priorities, PRIORITIES, NULL) < 0)
		return error_no_memory(err);
	/* With none of the system's, each check fails unless egress_ca has the root. */
	gnutls_certificate_set_x509_system_trust(roots);
	if (*rules->roots &&
	    gnutls_certificate_set_x509_trust_file(roots, rules->roots, GNUTLS_X509_FMT_PEM) <= 0)
		return error_set(err, ERR_INVALID,
				 "egress_ca: %s has no certificate that can be read", rules->roots);
	return authority_load(&rules->authority, err);
}

void intercept_init(const struct egress_rules *rules)
{
	struct error err;

	if (!credential_count || load_certificates(rules, &err) == 0)
		return;
	log_line("%s", err.message);
	for (size_t i = 0; i < credential_count; i++)
		credentials[i].header = NULL;
}

static bool is_for(const struct credential *credential, const struct destination *host)
{
	return strings_contain(credential->hosts, destination_format(host->host, host->port).text);
}

bool intercept_applies(const struct destination *host)
{
	for (size_t i = 0; i < credential_count; i++)
		if (is_for(&credentials[i], host))
			return true;
	return false;
}

static bool wait_for(int fd, short events, uint64_t deadline_ms)
{
	return poll(&(struct pollfd){ fd, events }, 1,
		    (int)(deadline_ms - MIN(deadline_ms, now_ms()))) > 0;
}

/* These return GnuTLS's code. */
static int open_session(struct side *side, unsigned role,
			gnutls_certificate_credentials_t certificates)
{
	const gnutls_datum_t protocol = { unconst("http/1.1"), sizeof("http/1.1") - 1 };
	int code = gnutls_init(&side->tls, role | GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS);

	if (code < 0 || (code = gnutls_priority_set(side->tls, priorities)) < 0 ||
	    (code = gnutls_credentials_set(side->tls, GNUTLS_CRD_CERTIFICATE, certificates)) < 0)
		return code;
	gnutls_transport_set_int(side->tls, side->fd);
	return gnutls_alpn_set_protocols(side->tls, &protocol, 1, 0);
}

static int shake_hands(const struct side *side)
{
	uint64_t deadline_ms = now_ms() + HANDSHAKE_MS;
	int code;

	while ((code = gnutls_handshake(side->tls)) < 0 && !gnutls_error_is_fatal(code))
		if (now_ms() >= deadline_ms ||
		    (code == GNUTLS_E_AGAIN &&
		     !wait_for(side->fd, gnutls_record_get_direction(side->tls) ? POLLOUT : POLLIN,
			       deadline_ms)))
			return GNUTLS_E_TIMEDOUT;
	return code;
}

static int greet_host(struct interception *it, struct error *err)
{
	struct destination *host = &it->conversation.host;

	for (size_t i = 0; i < it->conversation.headers.count; i++)
		if (!it->headers[i])
			return error_set(
				err, ERR_UNAVAILABLE,
				"its credential cannot be used, and the server's log says why");

	/* Only this handshake reads them, and there is never another. */
	gnutls_typed_vdata_st wanted[] = { { GNUTLS_DT_DNS_HOSTNAME, (unsigned char *)host->host },
					   { GNUTLS_DT_KEY_PURPOSE_OID,
					     unconst(GNUTLS_KP_TLS_WWW_SERVER) } };
	gnutls_datum_t why = { 0 };
	int code = open_session(&it->host, GNUTLS_CLIENT, roots);

	if (code == 0 && !host->is_literal)
		code = gnutls_server_name_set(it->host.tls, GNUTLS_NAME_DNS, host->host,
					      strlen(host->host));
	if (code == 0) {
		gnutls_session_set_verify_cert2(it->host.tls, wanted, COUNT(wanted), 0);
		code = shake_hands(&it->host);
	}

	unsigned status = code == GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR
				  ? gnutls_session_get_verify_cert_status(it->host.tls)
				  : 0;

	if (status)
		gnutls_certificate_verification_status_print(status, GNUTLS_CRT_X509, &why, 0);
	if (code < 0)
		error_set(err, ERR_UNAVAILABLE, "it has a credential, and its TLS failed: %s%s",
			  why.data ? (const char *)why.data : gnutls_strerror(code),
			  status & GNUTLS_CERT_SIGNER_NOT_FOUND
				  ? "A private CA belongs in `egress_ca`."
				  : "");
	gnutls_free(why.data);
	return code < 0 ? -1 : 0;
}

static void close_side(struct side *side)
{
	if (side->tls)
		gnutls_deinit(side->tls);
	fd_close(&side->fd);
}

static void free_interception(struct interception *it)
{
	close_side(&it->job);
	close_side(&it->host);
	if (it->certificate)
		gnutls_certificate_free_credentials(it->certificate);
	conversation_done(&it->conversation);
	free(it);
	running--;
}

struct interception *intercept_begin(const struct destination *host, int *fd, struct error *err)
{
	struct interception *it = calloc(1, sizeof(*it));
	AUTO_FD int hosts = fd_take(fd);
	int pair[2];

	if (!it) {
		error_no_memory(err);
		return NULL;
	}

	struct strings headers = { it->headers }, hidden = { it->hidden };

	for (const struct credential *each = credentials; each < credentials + credential_count;
	     each++) {
		if (!is_for(each, host))
			continue;
		headers.items[headers.count++] = each->header;
		if (each->encoded)
			hidden.items[hidden.count++] = each->encoded;
		hidden.items[hidden.count++] = each->value;
	}
	running++;
	conversation_init(&it->conversation, host, headers, hidden);
	it->job = (struct side){ -1, .unsent = &it->conversation.to_job };
	it->host = (struct side){ fd_take(&hosts), .unsent = &it->conversation.to_host };
	setsockopt(it->host.fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	setsockopt(it->host.fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	if (greet_host(it, err) < 0 ||
	    (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0 &&
	     error_sys(err, "make a socket pair"))) {
		free_interception(it);
		return NULL;
	}
	it->job.fd = pair[0];
	*fd = pair[1];
	return it;
}

/* An address is never sent as the name. */
static bool has_right_name(const struct interception *it)
{
	const struct destination *host = &it->conversation.host;
	char name[HOST_NAME_LENGTH_MAX + 2] = "";
	struct destination named;
	struct error no_name;

	if (gnutls_server_name_get(it->job.tls, name, &(size_t){ sizeof(name) - 1 },
				   &(unsigned){ 0 }, 0) < 0)
		return host->is_literal;
	return destination_parse(name, host->port, &named, &no_name) == 0 &&
	       streq(named.host, host->host);
}

static bool greet_job(struct interception *it)
{
	struct conversation *conversation = &it->conversation;
	const struct destination_text host =
		destination_format(conversation->host.host, conversation->host.port);
	uint8_t first;

	if (!wait_for(it->job.fd, POLLIN, now_ms() + HANDSHAKE_MS) ||
	    recv(it->job.fd, &first, 1, MSG_PEEK) != 1)
		return false;
	if (first != HANDSHAKE_RECORD) {
		conversation_refuse(
			conversation, 400,
			FORMAT("%s has a credential, which goes only over TLS; use https://",
			       host.text));
		write_all(it->job.fd, buffer_bytes(it->job.unsent), buffer_size(it->job.unsent));
		return false;
	}
	if (gnutls_certificate_allocate_credentials(&it->certificate) < 0 ||
	    authority_certify(it->certificate, &conversation->host) < 0 ||
	    open_session(&it->job, GNUTLS_SERVER, it->certificate) < 0 || shake_hands(&it->job) < 0)
		return false;
	if (!has_right_name(it))
		conversation_refuse(
			conversation, 421,
			FORMAT("this connection leads to %s, so its TLS must name that host",
			       host.text));
	return true;
}

static void send_some(struct side *side)
{
	ssize_t sent = 0;

	while (!side->cannot_write && buffer_size(side->unsent) &&
	       (sent = gnutls_record_send(side->tls, buffer_bytes(side->unsent),
					  buffer_size(side->unsent))) > 0)
		buffer_consume(side->unsent, (size_t)sent);
	/* A host may answer and hang up before it has read all, so reading goes on. */
	side->cannot_write |= sent < 0 && gnutls_error_is_fatal((int)sent);
	if (side->cannot_write)
		buffer_done(side->unsent);
}

/* Returns whether the side is still there. One that asks for a new handshake is not. */
static bool receive(struct interception *it, struct side *side,
		    void (*take)(struct conversation *, struct slice))
{
	uint8_t bytes[RECORD_MAX];
	ssize_t got = gnutls_record_recv(side->tls, bytes, sizeof(bytes));

	if (got > 0)
		take(&it->conversation, (struct slice){ bytes, (size_t)got });
	if (got > 0 || got == GNUTLS_E_AGAIN || got == GNUTLS_E_INTERRUPTED)
		return true;
	side->is_cut = got < 0;
	return false;
}

static struct pollfd awaited(const struct side *side, bool may_read)
{
	short events = (short)((may_read ? POLLIN : 0) | (buffer_size(side->unsent) ? POLLOUT : 0));

	return (struct pollfd){ side->fd, events };
}

/* A side is read only when all that it sent before has moved on. Returns whether it ended well. */
static bool relay(struct interception *it)
{
	struct conversation *conversation = &it->conversation;

	for (;;) {
		send_some(&it->job);
		send_some(&it->host);
		if (it->job.cannot_write || (conversation->is_over && !buffer_size(it->job.unsent)))
			return !it->job.cannot_write && !conversation->is_cut && !it->host.is_cut;

		bool reads_job = !conversation->is_over && !buffer_size(it->host.unsent) &&
				 !buffer_size(&conversation->unread);
		bool reads_host = !conversation->is_over && !buffer_size(it->job.unsent);
		struct pollfd fds[] = { awaited(&it->job, reads_job),
					awaited(&it->host, reads_host),
					{ conversation->is_retired ? -1 : FD_CHANNEL, POLLRDHUP } };

		fds[1].fd = fds[1].events ? fds[1].fd : -1;
		poll(fds, COUNT(fds), -1);
		if (fds[2].revents)
			conversation_retire(conversation);
		if ((fds[0].revents & POLLHUP) || (reads_job && (fds[0].revents & ~POLLOUT) &&
						   !receive(it, &it->job, conversation_from_job)))
			return false;
		if (reads_host && !conversation->is_over && (fds[1].revents & ~POLLOUT) &&
		    !receive(it, &it->host, conversation_from_host))
			conversation_end_of_host(conversation);
	}
}

void intercept_run(struct interception *it)
{
	bool has_ended_well = greet_job(it) && relay(it);
	uint64_t deadline_ms = now_ms() + LEAVING_MS;
	uint8_t ignored[RECORD_MAX];

	while (has_ended_well && gnutls_bye(it->job.tls, GNUTLS_SHUT_WR) == GNUTLS_E_AGAIN &&
	       wait_for(it->job.fd, POLLOUT, deadline_ms))
		;
	shutdown(it->job.fd, SHUT_WR);
	shutdown(it->host.fd, SHUT_RDWR);
	while (now_ms() < deadline_ms && wait_for(it->job.fd, POLLIN, deadline_ms) &&
	       read(it->job.fd, ignored, sizeof(ignored)) > 0)
		;
	free_interception(it);
}

void intercept_await_all(void)
{
	while (running)
		poll(NULL, 0, 100);
}
