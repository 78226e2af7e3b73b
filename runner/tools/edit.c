/* edit_file. Standard input has each old text and new text, after its length in 32 bits. */
#include <endian.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "runner/files/file.h"
#include "runner/tools/call.h"
#include "runner/tools/content.h"
#include "runner/tools/splice.h"

/* An edit holds the file in memory once more. */
#define EDITED_MAX (2 * TOOL_FILE_MAX)

#define PLACES_MAX 10000

static bool take_edits(struct slice left, struct edit *edits, size_t count)
{
	for (size_t i = 0; i < 2 * count; i++) {
		struct slice *text = i % 2 ? &edits[i / 2].new_text : &edits[i / 2].old_text;
		uint32_t size;

		if (left.size < sizeof(size))
			return false;
		memcpy(&size, left.bytes, sizeof(size));
		*text = (struct slice){ left.bytes + sizeof(size), be32toh(size) };
		if (text->size > left.size - sizeof(size))
			return false;
		left = slice_after(left, sizeof(size) + text->size);
	}
	return left.size == 0;
}

struct revision {
	const char *path;
	struct stat original;
	struct buffer content;
};

/* A command takes no lock, so check once more that the file has not changed. */
static int fill(int fd, const void *context)
{
	const struct revision *revision = context;
	const struct stat *then = &revision->original;
	struct stat now;

	if (write_all(fd, buffer_bytes(&revision->content), buffer_size(&revision->content)) < 0 ||
	    stat(revision->path, &now) < 0)
		return -1;
	errno = ESTALE;
	return now.st_ino == then->st_ino && now.st_size == then->st_size &&
			       memcmp(&now.st_mtim, &then->st_mtim, sizeof(now.st_mtim)) == 0
		       ? 0
		       : -1;
}

int tool_edit_file(const struct tool_call *call, struct error *err)
{
	size_t count = (size_t)call_number(call, "edits");
	bool replaces_all = count == 1 && call_number(call, "replace_all");
	AUTO_FREE struct edit *edits = calloc(replaces_all ? PLACES_MAX : count, sizeof(*edits));
	AUTO_BUFFER struct buffer input = { 0 };
	AUTO_BUFFER struct buffer edited = { 0 };
	AUTO_CONTENT struct content file = { 0 };

	if (!edits || read_all(STDIN_FILENO, &input, EDITED_MAX) < 0 ||
	    !take_edits(buffer_slice(&input), edits, count))
		return error_set(err, ERR_INVALID, "the edits did not arrive whole");

	AUTO_FD int lock UNUSED = call_lock(call);
	struct stat original;

	if (stat(call->path, &original) < 0 || content_load(&file, AT_FDCWD, call->path) < 0)
		return call_fail(call, "failed to open file", ENOENT, err);
	if (file.all.size > EDITED_MAX)
		return error_set(err, ERR_TOO_LARGE,
				 "file too large to edit (%zu bytes, max %" PRIu64
				 "). Change it with a command instead.",
				 file.all.size, EDITED_MAX);

	size_t places = replaces_all ? splice_locate_all(file.all, *edits, edits, PLACES_MAX) : 0;

	if (places > PLACES_MAX)
		return error_set(err, ERR_TOO_LARGE,
				 "found %zu occurrences, max %d. Change it with a command instead.",
				 places, PLACES_MAX);
	if (places)
		count = places;
	else if (splice_locate(file.all, edits, count, call->given, err) < 0)
		return -1;
	if (splice_apply(file.all, edits, count, &edited) < 0)
		return error_no_memory(err);
	if (buffer_size(&edited) == file.all.size &&
	    memcmp(buffer_bytes(&edited), file.all.bytes, file.all.size) == 0)
		return error_set(err, ERR_INVALID,
				 "no changes made: the replacement(s) produced identical content");
	if (file_replace(call->path, fill, &(struct revision){ call->path, original, edited }) == 0)
		return 0;
	if (errno == ESTALE)
		return error_set(err, ERR_CONFLICT,
				 "%.700s changed during the edit, which was not made; try again",
				 call->given);
	return call_fail(call, "failed to write file", 0, err);
}
