#include "cli/ci/notes.h"

#include "cli/client.h"
#include "cli/key.h"
#include "common/wire/message.h"

static int ask(const char *method, const char *sandbox, const char *kind, const char *subject,
	       struct error *err)
{
	AUTO_FREE char *file =
		xasprintf(SANDBOX_TMP "/.cordon-ci/%s-%s", kind, key_hash(subject).text);

	return client_send(&(struct request){ method, sandbox, .path = "/files", .file = file },
			   err);
}

int note_write(const char *sandbox, const char *kind, const char *subject, struct error *err)
{
	return ask("PUT", sandbox, kind, subject, err);
}

bool note_is_there(const char *sandbox, const char *kind, const char *subject)
{
	struct error is_not;

	return ask("GET", sandbox, kind, subject, &is_not) == 0;
}
