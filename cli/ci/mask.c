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

static struct slice release(struct mask *mask, enum ending ending)
{
	struct slice held = buffer_slice(&mask->held);
	size_t at = 0, shown_from = 0;

	buffer_truncate(&mask->shown, 0);
	for (; at < held.size && look_at(mask, slice_after(held, at), ending); at++) {
		if (mask->hidden && !mask->is_hiding) {
			xappend(&mask->shown, held.bytes + shown_from, at - shown_from);
			xappend(&mask->shown, STARS, strlen(STARS));
		}
		mask->is_hiding = mask->hidden;
		if (mask->hidden) {
			mask->hidden--;
			shown_from = at + 1;
		}
	}
	xappend(&mask->shown, held.bytes + shown_from, at - shown_from);
	buffer_consume(&mask->held, at);
	return buffer_slice(&mask->shown);
}

struct slice mask_feed(struct mask *mask, struct slice bytes)
{
	if (!mask->secrets.count)
		return bytes;
	xappend(&mask->held, bytes.bytes, bytes.size);
	return release(mask, MORE_MAY_COME);
}

struct slice mask_end(struct mask *mask, bool was_cut)
{
	return release(mask, was_cut ? WAS_CUT : ENDED);
}

char *mask_text(struct strings secrets, const char *text)
{
	struct mask mask = { .secrets = secrets };

	/* With its NUL, which no secret holds. */
	xappend(&mask.held, text, strlen(text) + 1);
	release(&mask, ENDED);
	buffer_done(&mask.held);
	return (char *)mask.shown.memory;
}
