/*
 * read_file. For a caller who takes images, the answer starts with a field that ends with NUL: an
 * image's media type, or nothing for text.
 */
#include <inttypes.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "runner/tools/call.h"
#include "runner/tools/content.h"

/* The most that model providers take. In base64 it also fits llama-server's 8 MiB message. */
#define IMAGE_MAX (5 * MIB)

#define STRAY_BYTES_MAX 8

static bool has_at(struct slice file, size_t offset, const char *mark)
{
	return file.size >= offset + strlen(mark) &&
	       memcmp(file.bytes + offset, mark, strlen(mark)) == 0;
}

/* The media type of a PNG, JPEG, GIF or WebP image, which are what models take. Or NULL. */
static const char *image_type(struct slice file)
{
	const char *type = NULL;

	if (has_at(file, 0, "\x89PNG\r\n\x1a\n"))
		return "image/png";
	if (has_at(file, 0, "\xff\xd8\xff"))
		return "image/jpeg";
	if (has_at(file, 0, "GIF87a") || has_at(file, 0, "GIF89a"))
		type = "image/gif";
	if (has_at(file, 0, "RIFF") && has_at(file, 8, "WEBP"))
		type = "image/webp";
	/* A text could start with either of those. */
	return type && memchr(file.bytes, '\0', file.size) ? type : NULL;
}

/* Text in another encoding is not, nor is text with a stray byte or with NUL between its fields. */
static bool is_binary(struct slice bytes)
{
	size_t controls = 0, invalid = 0;

	bytes.size = MIN(bytes.size, TOOL_TEXT_MAX);
	for (size_t at = 0, length; at < bytes.size; at += length ?: 1) {
		uint8_t byte = bytes.bytes[at];

		length = byte < 0x80 ? 1 : utf8_char_length(bytes.bytes + at, bytes.size - at);
		invalid += length == 0;
		/* A terminal's log has those from bell to return, and escape. */
		controls += byte < '\a' || (byte > '\r' && byte < ' ' && byte != '\033');
	}
	return controls && controls + invalid > MAX(STRAY_BYTES_MAX, bytes.size / 10);
}

static int64_t first_line(const struct tool_call *call)
{
	return MAX(call_number(call, "start_line"), 1);
}

/* Or 0 for the file's last. */
static int64_t last_line(const struct tool_call *call)
{
	int64_t last = call_number(call, "end_line"), count = call_number(call, "line_count");

	return last > 0 ? last : count > 0 ? first_line(call) + count - 1 : 0;
}

/* The lines that were asked for, or as many as it takes to pass what an answer holds. */
static struct slice select_lines(const struct tool_call *call, struct slice text)
{
	int64_t first = first_line(call), last = last_line(call);
	size_t start = 0, end = 0;

	for (int64_t number = 1;
	     end < text.size && (!last || number <= last) && end - start <= TOOL_TEXT_MAX;
	     number++) {
		end += line_at(text, end).size;
		end += end < text.size;
		start = number < first ? end : start;
	}
	return (struct slice){ text.bytes + start, end - start };
}

static void print_lines(const struct tool_call *call, struct slice lines, FILE *out)
{
	int64_t number = first_line(call);
	bool is_numbered = call_number(call, "append_loc");

	if (call_number(call, "images"))
		putc('\0', out);
	for (size_t at = 0, room = TOOL_TEXT_MAX; at < lines.size; number++) {
		struct slice line = line_at(lines, at);
		char label[32] = "";

		if (is_numbered)
			snprintf(label, sizeof(label), "%" PRId64 "\u2192", number);

		size_t extra = strlen(label) + 1;
		size_t shown = utf8_fitting(line, room - MIN(room, extra));
		bool fits = extra + line.size <= room;

		/* A line that a later call can give whole is left for it. */
		if (fits || (shown && extra + line.size > TOOL_TEXT_MAX)) {
			fputs(label, out);
			fwrite(line.bytes, 1, shown, out);
			putc('\n', out);
			if (!fits)
				fprintf(out,
					"[line %" PRId64 " is cut after %zu of its %zu bytes]\n",
					number, shown, line.size);
		}
		if (!fits) {
			fputs("[output truncated]", out);
			return;
		}
		room -= extra + line.size;
		at += line.size + 1;
	}
}

static void explain_no_lines(const struct tool_call *call, struct slice text, FILE *out)
{
	if (last_line(call) && last_line(call) < first_line(call))
		fputs("[no lines: end_line is before start_line; it is a line's number, not a "
		      "count]",
		      out);
	else
		fprintf(out, "[no lines: the file ends at line %zu]",
			count_lines(text.bytes, text.bytes + text.size - 1) + 1);
}

static int refuse_size(size_t size, uint64_t max, const char *advice, struct error *err)
{
	return error_set(err, ERR_TOO_LARGE, "file too large (%zu bytes, max %" PRIu64 ")%s", size,
			 max, advice);
}

static int refuse_binary(const struct tool_call *call, const char *type, size_t size,
			 struct error *err)
{
	return error_set(err, ERR_INVALID, "binary file, not text: %.700s (%s%s%zu bytes)",
			 call->given, type ?: "", type ? ", " : "", size);
}

static int print_text(const struct tool_call *call, struct content *file, FILE *out,
		      struct error *err)
{
	size_t size = file->all.size;

	if (content_decode(file) < 0)
		return call_fail(call, "failed to open file", 0, err);

	struct slice lines = select_lines(call, file->all);

	if (is_binary(lines))
		return refuse_binary(call, NULL, size, err);
	/* A range is no remedy for one long line. */
	if (file->all.size > TOOL_TEXT_MAX && !last_line(call) &&
	    line_at(lines, 0).size < TOOL_TEXT_MAX)
		return refuse_size(file->all.size, TOOL_TEXT_MAX,
				   ". Use start_line/end_line to read a portion.", err);
	print_lines(call, lines, out);
	if (!lines.size && file->all.size)
		explain_no_lines(call, file->all, out);
	return 0;
}

static int print_file(const struct tool_call *call, struct content *file, FILE *out,
		      struct error *err)
{
	const char *type = image_type(file->all);
	size_t size = file->all.size;

	if (call_number(call, "raw")) {
		if (size > TOOL_FILE_MAX)
			return refuse_size(size, TOOL_FILE_MAX, "", err);
	} else if (!type) {
		return print_text(call, file, out, err);
	} else if (!call_number(call, "images")) {
		return refuse_binary(call, type, size, err);
	} else if (size > IMAGE_MAX) {
		return refuse_size(size, IMAGE_MAX, ". Make a smaller copy of the image.", err);
	} else {
		fprintf(out, "%s%c", type, '\0');
	}
	fwrite(file->all.bytes, 1, size, out);
	return 0;
}

int tool_read_file(const struct tool_call *call, struct error *err)
{
	AUTO_CONTENT struct content file = { 0 };

	if (content_load(&file, AT_FDCWD, call->path) == 0)
		return print_file(call, &file, stdout, err);
	if (errno == ENOENT || errno == ENOTDIR || errno == EISDIR)
		return call_fail(call, "cannot stat file", errno, err);
	return call_fail(call, "failed to open file", 0, err);
}

/*
 * The runner itself opens it, and could reach what no job can through /proc. So the path must stay
 * within the workspace's own tmpfs, where nothing can make a read wait either.
 */
static int open_in_memory(const char *path)
{
	static int workspace = -1;
	struct open_how how = { .flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
				.resolve =
					RESOLVE_BENEATH | RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS };
	const char *within = after_prefix(path, SANDBOX_WORKSPACE "/");
	struct statfs fs;

	if (workspace < 0)
		workspace = open(SANDBOX_WORKSPACE, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (!within || fstatfs(workspace, &fs) < 0 || fs.f_type != TMPFS_MAGIC)
		return -1;
	return (int)syscall(SYS_openat2, workspace, within, &how, sizeof(how));
}

bool tool_read_file_at_once(const struct tool_call *call, FILE *out)
{
	static uint8_t bytes[TOOL_TEXT_MAX + 1];
	AUTO_FD int fd = open_in_memory(call->path);
	AUTO_CONTENT struct content file = { .all.bytes = bytes };
	struct stat status;
	struct error unused;

	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
	    status.st_size >= (off_t)sizeof(bytes) ||
	    read(fd, bytes, sizeof(bytes)) != status.st_size)
		return false;
	file.all.size = (size_t)status.st_size;
	return print_file(call, &file, out, &unused) == 0;
}
