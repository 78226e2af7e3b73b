/* Gathers each check's evidence, derives its verdict from that alone, and prints both. */
#include <stdarg.h>

#include "cli/verify/verify.h"
#include "common/base/text.h"

#define NAME_WIDTH 16

static const char *const verdicts[OUTCOME_COUNT] = {
	[HELD] = "PASS", [UNTRIED] = "SKIP", [BROKEN] = "FAIL"
};

static json_t *checks;
static json_t *evidence;   /* of the check that is under way */
static enum outcome worst; /* in that evidence */
static size_t totals[OUTCOME_COUNT];

void report_add(enum outcome outcome, const char *format, ...)
{
	char raw[ERROR_MESSAGE_MAX + 256], text[2 * sizeof(raw)];
	va_list args;

	va_start(args, format);
	vsnprintf(raw, sizeof(raw), format, args);
	va_end(args);
	text_escape(text, sizeof(text), raw);
	worst = MAX(worst, outcome);
	evidence = evidence ?: json_array();
	json_array_append_new(evidence,
			      json_pack("{ss ss}", "result", outcome_words[outcome], "text", text));
}

static void print_check(const char *name)
{
	const json_t *item;
	size_t index;

	json_array_foreach(evidence, index, item) {
		const char *result = json_text_or(item, "result", "");
		bool held = streq(result, outcome_words[HELD]);

		printf("%-6s%-*s%s%s%s\n", index ? "" : verdicts[worst], NAME_WIDTH,
		       index ? "" : name, held ? "" : result, held ? "" : ": ",
		       json_text_or(item, "text", ""));
	}
	fflush(stdout);
}

void report_conclude(const char *name, bool prints)
{
	if (worst == NOTED)
		report_add(BROKEN, "nothing was shown either way");
	if (prints)
		print_check(name);
	checks = checks ?: json_array();
	json_array_append_new(checks, json_pack("{ss ss so}", "name", name, "result",
						outcome_words[worst], "evidence", evidence));
	totals[worst]++;
	evidence = NULL;
	worst = NOTED;
}

int report_print_end(const json_t *subject, bool as_json)
{
	const char *image = json_text_or(subject, "image", NULL);
	char title[1024];

	if (as_json) {
		AUTO_JSON json_t *whole = json_pack(
			"{sO? ss? sO? sI sI sI sO}", "profile", json_object_get(subject, "profile"),
			"image", image, "limits", json_object_get(subject, "limits"), "passed",
			(json_int_t)totals[HELD], "failed", (json_int_t)totals[BROKEN], "skipped",
			(json_int_t)totals[UNTRIED], "checks", checks);

		json_print(whole);
	} else {
		text_escape(title, sizeof(title),
			    xasprintf("profile %s%s%s", json_text_or(subject, "profile", "?"),
				      image ? ", image " : "", image ?: ""));
		printf("\n%s: %zu passed, %zu failed, %zu skipped\n", title, totals[HELD],
		       totals[BROKEN], totals[UNTRIED]);
	}
	return totals[BROKEN] ? 1 : 0;
}
