#include "cli/ci/mask.h"

#include "cli/misc.h"

#define STARS "***"

/* A shorter line, such as a brace, would blot out much of a log and tell nothing. */
#define LINE_LENGTH_MIN 4

void mask_add(struct strings *secrets, const char *value)
{
	if (*value)
		strings_add(secrets, xasprintf("%s", value));
	if (!strpbrk(value, "\r\n"))
		return;
	for (size_t length; *(value += strspn(value, " \t\r\n")); value += length)
		if ((length = strcspn(value, "\r\n")) >= LINE_LENGTH_MIN)
			strings_add(secrets, xasprintf("%.*s", (int)length, value));
}

enum ending {
	MORE_MAY_COME,
	ENDED,
	WAS_CUT
};

/* Adds to `hidden` for the secrets that start here. False if it is too soon to tell. */
static bool look_at(struct mask *mask, struct slice rest, enum ending ending)
{
	for (size_t i = 0; i < mask->secrets.count; i++) {
		const char *secret = mask->secrets.items[i];
		size_t same = 0;

		while (same < rest.size && secret[same] &&
		       (uint8_t)secret[same] == rest.bytes[same])
			same++;
		if (!secret[same] || (same == rest.size && ending == WAS_CUT))
			mask->hidden = MAX(mask->hidden, same);
		else if (same == rest.size && ending == MORE_MAY_COME)
			return false;
	}
	return true;
}

static int release(struct mask *mask, enum ending ending, struct buffer *out)
{
	struct slice held = buffer_slice(&mask->held);
	size_t at = 0, shown_from = 0;
	int failed = 0;

	for (; at < held.size && look_at(mask, slice_after(held, at), ending); at++) {
		if (mask->hidden && !mask->is_hiding) {
			failed |= buffer_append(out, held.bytes + shown_from, at - shown_from);
			failed |= buffer_append(out, STARS, strlen(STARS));
		}
		mask->is_hiding = mask->hidden;
		if (mask->hidden) {
			mask->hidden--;
			shown_from = at + 1;
		}
	}
	failed |= buffer_append(out, held.bytes + shown_from, at - shown_from);
	buffer_consume(&mask->held, at);
	return failed;
}

int mask_feed(struct mask *mask, struct slice bytes, struct buffer *out)
{
	return buffer_append(&mask->held, bytes.bytes, bytes.size) < 0
		       ? -1
		       : release(mask, MORE_MAY_COME, out);
}

int mask_end(struct mask *mask, bool was_cut, struct buffer *out)
{
	int result = release(mask, was_cut ? WAS_CUT : ENDED, out);

	buffer_done(&mask->held);
	mask->is_hiding = false;
	return result;
}

int mask_text(struct strings secrets, const char *text, struct buffer *out)
{
	struct mask mask = { .secrets = secrets };
	int failed = mask_feed(&mask, slice_of_text(text), out);

	failed |= mask_end(&mask, false, out);
	return failed | buffer_append(out, "", 1);
}
