#include <stdarg.h>

#include "cli/doctor/doctor.h"
#include "common/base/text.h"

#define NAME_WIDTH 18

static const char *const words[] = {
	[HEALTH_OK] = "ok", [HEALTH_WARN] = "warn", [HEALTH_FAIL] = "fail"
};

static json_t *findings;
static bool has_failed;

/* Much of it was written by an engine. */
static json_t *plain_text(const char *text)
{
	char escaped[4 * ERROR_MESSAGE_MAX];

	text_escape(escaped, sizeof(escaped), text);
	return json_string(escaped);
}

void findings_add(const char *name, enum health health, const char *remedy, const char *format, ...)
{
	char detail[2 * ERROR_MESSAGE_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(detail, sizeof(detail), format, args);
	va_end(args);
	has_failed |= health == HEALTH_FAIL;
	findings = findings ?: json_array();
	json_array_append_new(findings,
			      json_pack("{so ss so so?}", "name", plain_text(name), "result",
					words[health], "detail", plain_text(detail), "remedy",
					remedy ? plain_text(remedy) : NULL));
}

int findings_print(bool as_json)
{
	const json_t *finding;
	size_t index;

	if (as_json) {
		json_print(json_pack("{so}", "findings", findings));
		return has_failed;
	}
	json_array_foreach(findings, index, finding) {
		const char *remedy = json_text_or(finding, "remedy", NULL);

		printf("%-6s%-*s %s\n", json_text_or(finding, "result", ""), NAME_WIDTH - 1,
		       json_text_or(finding, "name", ""), json_text_or(finding, "detail", ""));
		if (remedy)
			printf("%-6s%-*s%s\n", "", NAME_WIDTH, "  remedy:", remedy);
	}
	return has_failed;
}
