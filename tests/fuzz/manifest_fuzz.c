/*
 * SAVED|BLOB|BLOB|...|INDEX: an image's documents. SAVED is manifest.json, if it is not empty. Raw
 * bytes would never have their digest, so a '$' stands for that of the blob before it.
 */
#include <sys/stat.h>

#include "images/files.h"
#include "images/manifest.h"
#include "tests/fuzz/fuzz.h"

#define BLOBS_MAX 8

static struct digest write_document(const char *path, struct slice given, struct digest before)
{
	AUTO_BUFFER struct buffer text = { 0 };

	for (const uint8_t *byte = given.bytes; byte < given.bytes + given.size; byte++)
		must((*byte == '$' ? buffer_append(&text, before.text, DIGEST_LENGTH)
				   : buffer_append(&text, byte, 1)) == 0);

	struct digest digest = digest_of(buffer_slice(&text));
	AUTO_FD int fd = creat(path ?: FORMAT("blobs/sha256/%s", digest.text), 0600);

	must(fd >= 0 && write_all(fd, buffer_bytes(&text), buffer_size(&text)) == 0);
	return digest;
}

static void check_image(bool is_saved)
{
	struct error err = { 0 };
	AUTO_JSON json_t *image = manifest_read("docker.io/library/app:1", &err);
	json_t *layer;
	size_t i;

	must(is_saved || !manifest_is_here());
	if (!image) {
		must(*err.message);
		return;
	}
	must(text_is_digest(json_text_or(image, "id", "")) && json_object_get(image, "config"));
	/* What a registry gives can name nothing but a blob. */
	json_array_foreach(json_object_get(image, "layers"), i, layer)
		must(is_saved ||
		     text_is_digest(after_prefix(json_string_value(layer), "blobs/sha256/")));
}

void fuzz(struct slice input, struct arena *arena)
{
	char scratch[] = "/tmp/cordon-fuzz-XXXXXX";
	AUTO_FD int back = open(".", O_PATH | O_CLOEXEC);
	struct slice saved = take_part(&input, arena);
	struct digest latest = digest_of(slice_of_text(""));
	struct error err;

	must(mkdtemp(scratch) && chdir(scratch) == 0);
	must(mkdir("blobs", 0700) == 0 && mkdir("blobs/sha256", 0700) == 0);
	for (size_t i = 0; i < BLOBS_MAX && memchr(input.bytes, '|', input.size); i++)
		latest = write_document(NULL, take_part(&input, arena), latest);
	write_document("index.json", input, latest);
	if (saved.size)
		write_document("manifest.json", saved, latest);
	check_image(saved.size);
	must(fchdir(back) == 0 && files_remove(scratch, &err) == 0);
}
