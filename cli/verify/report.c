#include "cli/verify/report.h"

#include <stdarg.h>

#include "cli/json.h"
#include "common/base/text.h"

#define NAME_WIDTH 16

static const char *const verdicts[OUTCOME_COUNT] = {
	[HELD] = "PASS", [UNTRIED] = "SKIP", [BROKEN] = "FAIL"
};

void report_add(struct report *report, enum outcome outcome, const char *format, ...)
{
	char raw[ERROR_MESSAGE_MAX + 256], text[2 * sizeof(raw)];
	va_list args;

	va_start(args, format);
	vsnprintf(raw, sizeof(raw), format, args);
	va_end(args);
	text_escape(text, sizeof(text), raw);
	report->worst = MAX(report->worst, outcome);
	json_array_append_new(report->evidence,
			      json_pack("{ss ss}", "result", outcome_words[outcome], "text", text));
}

static void print_check(const struct report *report, const char *name)
{
	const json_t *item;
	size_t index;

	json_array_foreach(report->evidence, index, item) {
		const char *result = json_text_or(item, "result", "");
		bool held = streq(result, outcome_words[HELD]);

		printf("%-6s%-*s%s%s%s\n", index ? "" : verdicts[report->worst], NAME_WIDTH,
		       index ? "" : name, held ? "" : result, held ? "" : ": ",
		       json_text_or(item, "text", ""));
	}
	fflush(stdout);
}

void report_conclude(struct report *report, const char *name, bool prints)
{
	if (report->worst == NOTED)
		report_add(report, BROKEN, "nothing was shown either way");
	if (prints)
		print_check(report, name);
	json_array_append_new(report->checks, json_pack("{ss ss so}", "name", name, "result",
							outcome_words[report->worst], "evidence",
							report->evidence));
	report->totals[report->worst]++;
	report->evidence = json_array();
	report->worst = NOTED;
}

void report_print_end(const struct report *report, const json_t *subject, bool as_json)
{
	const size_t *totals = report->totals;
	const char *image = json_text_or(subject, "image", NULL);
	char raw[512], title[1024];

	if (as_json) {
		AUTO_JSON json_t *whole = json_pack(
			"{sO? ss? sO? sI sI sI sO}", "profile", json_object_get(subject, "profile"),
			"image", image, "limits", json_object_get(subject, "limits"), "passed",
			(json_int_t)totals[HELD], "failed", (json_int_t)totals[BROKEN], "skipped",
			(json_int_t)totals[UNTRIED], "checks", report->checks);

		json_print(whole);
		return;
	}
	snprintf(raw, sizeof(raw), "profile %s%s%s", json_text_or(subject, "profile", "?"),
		 image ? ", image " : "", image ?: "");
	text_escape(title, sizeof(title), raw);
	printf("\n%s: %zu passed, %zu failed, %zu skipped\n", title, totals[HELD], totals[BROKEN],
	       totals[UNTRIED]);
}
