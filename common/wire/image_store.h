/* The names in a store of images, which docs/images.md promises to every later release. */
#pragma once

#include <sodium.h>

#include "common/base/io.h"
#include "common/base/json.h"
#include "common/base/text.h"

#define IMAGES_DIR "images"
#define IMAGES_VERSION 1
#define IMAGES_VERSION_FILE "version"

/* Each is a tree for overlayfs, named by the chain of digests that leads to it. */
#define IMAGES_LAYERS "layers"

/* Each is an image's record, which a launcher locks for as long as its sandbox lives. */
#define IMAGES_NAMES "names"

/* The records that have lost their names while they were locked. */
#define IMAGES_UNNAMED "unnamed"

#define IMAGE_LAYERS_MAX 256
#define IMAGE_RECORD_MAX MIB
#define DIGEST_LENGTH 64

/*
 * A user namespace has one block of the host's ids. Neither systemd, shadow nor SSSD gives these to
 * any account. The first block is for fetching and unpacking, and the rest are for sandboxes.
 */
#define ID_BLOCK_SIZE 65536
#define ID_BLOCKS_START UINT32_C(0x78000000)
#define ID_BLOCKS 2046

struct digest {
	char text[DIGEST_LENGTH + 1];
};

static inline bool text_is_digest(const char *text)
{
	return text && strlen(text) == DIGEST_LENGTH && text_is_made_of(text, CHARS_HEX);
}

/* That of a normalized name is its record's file name. */
static inline struct digest digest_of(struct slice bytes)
{
	uint8_t hash[crypto_hash_sha256_BYTES];
	struct digest digest;

	crypto_hash_sha256(hash, bytes.bytes, bytes.size);
	sodium_bin2hex(digest.text, sizeof(digest.text), hash, sizeof(hash));
	return digest;
}

/* NULL unless the file holds a record whose `layers` are all digests, the lowest first. */
static inline json_t *image_record_read(int fd)
{
	AUTO_BUFFER struct buffer text = { 0 };
	AUTO_JSON json_t *record = read_all(fd, &text, IMAGE_RECORD_MAX) < 0
					   ? NULL
					   : json_loadb((const char *)buffer_bytes(&text),
							buffer_size(&text), 0, NULL);
	const json_t *layers = json_object_get(record, "layers");
	bool is_sound = json_array_size(layers) && json_array_size(layers) <= IMAGE_LAYERS_MAX &&
			json_integer_value(json_object_get(record, "version")) == IMAGES_VERSION;

	for (size_t i = 0; i < json_array_size(layers); i++)
		is_sound &= text_is_digest(json_string_value(json_array_get(layers, i)));
	return is_sound ? json_incref(record) : NULL;
}
