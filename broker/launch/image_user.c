#include "broker/launch/image_user.h"

#include "common/wire/image_store.h"

/* The fields that /etc/passwd and /etc/group have in common, and the one after. */
enum field {
	FIELD_NAME,
	FIELD_ID = 2,
	FIELD_GROUP,
	FIELDS
};

/* Of the first line whose name or id is the one wanted; or else `otherwise`. */
static uint64_t look_up(const struct buffer *list, const char *wanted, enum field field,
			uint64_t otherwise)
{
	AUTO_FREE char *text =
		buffer_size(list) ? strndup((const char *)buffer_bytes(list), buffer_size(list))
				  : NULL;
	enum field key = text_is_made_of(wanted, CHARS_DIGIT) ? FIELD_ID : FIELD_NAME;

	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		const char *fields[FIELDS];

		for (size_t i = 0; i < FIELDS; i++)
			fields[i] = strsep(&line, ":") ?: "";
		if (streq(fields[key], wanted))
			return strtoull(fields[field], NULL, 10);
	}
	return otherwise;
}

struct image_user image_user_find(const char *user, const struct buffer lists[static ACCOUNT_LISTS])
{
	char *group = FORMAT("%s", user), *name = strsep(&group, ":");
	uint64_t uid = look_up(&lists[IDENTITY_USERS], name, FIELD_ID, strtoull(name, NULL, 10));
	uint64_t gid =
		group ? look_up(&lists[IDENTITY_GROUPS], group, FIELD_ID, strtoull(group, NULL, 10))
		      : look_up(&lists[IDENTITY_USERS], name, FIELD_GROUP, uid);

	return *name && uid < ID_BLOCK_SIZE && gid < ID_BLOCK_SIZE ? (struct image_user){ uid, gid }
								   : (struct image_user){ 0 };
}
