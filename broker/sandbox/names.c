#include "broker/sandbox/names.h"

#include <sodium.h>

#define NAMES_FILE "sandbox-names.v1"
#define SLOTS 65536

struct entry {
	uint8_t hash[crypto_generichash_BYTES_MIN];
	off_t offset;
};

static const char *server_name;
static int file = -1;

void names_open(const char *directory, const char *server)
{
	char path[PATH_MAX];

	server_name = server;
	if (path_make_directories(directory, 0700) == 0 &&
	    path_format(path, "%s/" NAMES_FILE, directory) == 0)
		file = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static struct entry entry_of(const struct account *account, const char *name)
{
	struct entry entry;
	char text[PATH_MAX];

	path_format(text, "%s %s %s", account->name, name, server_name ?: "");
	crypto_generichash(entry.hash, sizeof(entry.hash), (const uint8_t *)text, strlen(text),
			   NULL, 0);
	entry.offset = (entry.hash[0] << 8 | entry.hash[1]) % SLOTS * (off_t)sizeof(entry.hash);
	return entry;
}

void names_add(const struct account *account, const char *name)
{
	const struct entry entry = entry_of(account, name);

	if (file >= 0 && pwrite(file, entry.hash, sizeof(entry.hash), entry.offset) < 0)
		return;
}

bool names_contain(const struct account *account, const char *name)
{
	const struct entry entry = entry_of(account, name);
	uint8_t stored[sizeof(entry.hash)];

	return pread(file, stored, sizeof(stored), entry.offset) == sizeof(stored) &&
	       memcmp(stored, entry.hash, sizeof(stored)) == 0;
}
