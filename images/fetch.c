#include "images/fetch.h"

#include <sys/mman.h>

#include "common/base/image.h"
#include "common/base/system.h"
#include "common/net/ip.h"
#include "common/wire/login.h"
#include "images/confine.h"
#include "images/draft.h"
#include "images/files.h"
#include "images/progress.h"

#define STALL_MAX_MS (2 * MINUTE_MS)

struct fetch {
	const char *draft, *name;
	const struct allowance *allowance;
	char skopeo[PATH_MAX];
	uint64_t bytes, grew_ms;
};

/* Docker too needs no TLS of a registry on this host. */
static bool is_on_loopback(const char *name)
{
	const char *host = FORMAT("%.*s", (int)strcspn(name, ":/"), name);
	struct ip ip;

	return streq(host, "localhost") || (after_prefix(host, "127.") && ip_parse(host, &ip));
}

static int run_skopeo(void *context, struct error *err)
{
	static const char *const inherited[] = { GO_NETWORK_VARIABLES, "CONTAINERS_REGISTRIES_CONF",
						 NULL };
	const struct fetch *fetch = context;
	const char *name = fetch->name, *digest = name + strcspn(name, "@");
	const char *last_part = memrchr(name, '/', (size_t)(digest - name));
	/* Beside a digest a tag says nothing, and skopeo refuses the two together. */
	int length = (int)((*digest ? last_part + strcspn(last_part, ":@") : digest) - name);
	const char *argv[] = { "skopeo",
			       "copy",
			       "--quiet",
			       "--retry-times=2",
			       "--remove-signatures",
			       "--src-authfile=/proc/self/fd/3",
			       "--dest-oci-accept-uncompressed-layers",
			       is_on_loopback(name) ? "--src-tls-verify=false"
						    : "--src-tls-verify=true",
			       FORMAT("docker://%.*s%s", length, name, digest),
			       ("oci:" FETCHERS_DRAFT "/" DRAFT_SOURCE),
			       NULL };
	/*
	 * Root's home is closed to it. An ordinary user's has their registries' settings, but also
	 * their logins, which skopeo 1.9 would try after those that it is given. It fails on a home
	 * that it cannot enter.
	 */
	const char *home = getenv("HOME") ?: "";
	const char *env[COUNT(inherited) + 5] = {
		"PATH=" SYSTEM_DIRECTORIES, "TMPDIR=" FETCHERS_DRAFT,
		"DOCKER_CONFIG=" FETCHERS_DRAFT, "XDG_CONFIG_HOME=" FETCHERS_DRAFT,
		FORMAT("HOME=%s", geteuid() && access(home, X_OK) == 0 ? home : FETCHERS_DRAFT)
	};

	system_inherit(env + 5, inherited);
	execve(fetch->skopeo, unconst(argv), unconst(env));
	return error_sys(err, "run %s", fetch->skopeo);
}

static int watch(void *context, struct error *err)
{
	struct fetch *fetch = context;
	uint64_t bytes = files_size(fetch->draft);

	if (bytes != fetch->bytes)
		fetch->grew_ms = now_ms();
	fetch->bytes = bytes;
	progress_show(FORMAT("fetched %.1f MiB", (double)bytes / MIB));
	if (now_ms() > fetch->grew_ms + STALL_MAX_MS)
		return error_set(err, ERR_UNAVAILABLE,
				 "the registry has sent nothing for two minutes");
	return allowance_spend((struct allowance[]){ *fetch->allowance }, bytes, err);
}

/* Even with no login, since with no file skopeo would look for one itself. */
static int open_login(const struct login *login, const char *name, struct error *err)
{
	AUTO_FD int file = memfd_create("login", MFD_CLOEXEC);
	AUTO_JSON json_t *config = login_as_config(login, name);

	return json_dumpfd(config, file, 0) < 0 ? error_sys(err, "copy the login") : fd_take(&file);
}

/* skopeo's line is time="..." level=fatal msg="REASON". */
static int explain(const struct login *login, struct error *err)
{
	const struct error said = *err;
	const char *reason = strstr(said.message, "level=fatal msg=\"");

	if (!reason)
		return -1;
	reason = strchr(reason, '"') + 1;
	/* That only repeats the name. */
	if (after_prefix(reason, "initializing source ") && strstr(reason, ": "))
		reason = strstr(reason, ": ") + 2;
	error_set(err, ERR_UNAVAILABLE, "skopeo said: %.*s", (int)strlen(reason) - 1, reason);
	if (strstr(reason, "dial tcp"))
		return error_append(err, "; this host cannot reach the registry");
	if (strstr(reason, "reading manifest"))
		return login_advise(login, err);
	return -1;
}

int fetch_run(const char *draft, const char *name, const char *logins,
	      const struct allowance *allowance, struct error *err)
{
	AUTO_LOGIN struct login login = { 0 };
	AUTO_FD int file =
		login_find(&login, logins, name, err) < 0 ? -1 : open_login(&login, name, err);
	struct fetch fetch = { draft, name, allowance, .grew_ms = now_ms() };

	if (file < 0)
		return -1;
	if (system_find("skopeo", fetch.skopeo, err) < 0)
		return error_append(err, "; run: sudo apt install skopeo");
	return confine_run(&(struct confined){ draft, true, -1, file, run_skopeo, watch, &fetch },
			   err) < 0
		       ? explain(&login, err)
		       : 0;
}
