/* read_file. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "runner/tools/call.h"
#include "runner/tools/content.h"

static void print_lines(struct slice text, int64_t first, int64_t last, bool is_numbered)
{
	size_t printed = 0;

	for (size_t at = 0, number = 1; at < text.size && (int64_t)number <= last; number++) {
		struct slice line = line_at(text, at);
		char label[32] = "";

		at += line.size + 1;
		if ((int64_t)number < first)
			continue;
		if (is_numbered)
			snprintf(label, sizeof(label), "%zu\u2192", number);
		printed += strlen(label) + line.size + 1;
		if (printed > TOOL_TEXT_MAX) {
			fputs("[output truncated]", stdout);
			return;
		}
		fputs(label, stdout);
		fwrite(line.bytes, 1, line.size, stdout);
		putchar('\n');
	}
}

int tool_read_file(const struct tool_call *call, struct error *err)
{
	AUTO_CONTENT struct content file = { 0 };
	int64_t last = call_number(call, "end_line");
	bool is_raw = call_number(call, "raw");
	uint64_t max = is_raw ? TOOL_FILE_MAX : last == -1 ? TOOL_TEXT_MAX : UNLIMITED;

	if (content_load(&file, AT_FDCWD, call->path) < 0) {
		bool is_absent = errno == ENOENT || errno == ENOTDIR || errno == EISDIR;

		return call_fail(call, is_absent ? "cannot stat file" : "failed to open file",
				 is_absent ? errno : 0, err);
	}
	if (file.all.size > max)
		return error_set(err, ERR_TOO_LARGE,
				 "file too large (%zu bytes, max %" PRIu64 ")%s", file.all.size,
				 max, is_raw ? "" : ". Use start_line/end_line to read a portion.");
	if (is_raw)
		fwrite(file.all.bytes, 1, file.all.size, stdout);
	else
		print_lines(file.all, call_number(call, "start_line"),
			    last == -1 ? INT64_MAX : last, call_number(call, "append_loc"));
	return 0;
}
