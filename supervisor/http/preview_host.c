#include "supervisor/http/preview_host.h"

#include <strings.h>

#include "supervisor/client/settings.h"

#define PORT_DIGITS_MAX 5

bool preview_host_parse(const char *authority, struct preview_host *host)
{
	size_t digits = strspn(authority, CHARS_DIGIT), length = strlen(settings.preview_domain);
	const char *id = authority + digits + (authority[digits] == '-');

	if (!digits || digits > PORT_DIGITS_MAX || authority[digits] != '-' ||
	    strspn(id, CHARS_HEX) != ID_LENGTH || id[ID_LENGTH] != '.')
		return false;

	const char *domain = id + ID_LENGTH + 1;

	*host = (struct preview_host){ strtoull(authority, NULL, 10) };
	memcpy(host->sandbox, id, ID_LENGTH);
	host->has_our_domain = strncasecmp(domain, settings.preview_domain, length) == 0 &&
			       (!domain[length] || domain[length] == ':');
	return true;
}
