#include "images/unpack.h"

#include <stdio.h>

#include "images/confine.h"
#include "images/draft.h"
#include "images/manifest.h"
#include "images/stream.h"

#define ENV_MAX 1024

static int unpack_into(const char *path, int fd, const struct lower *lower,
		       struct unpacking *unpacking, struct digest *digest, struct error *err)
{
	AUTO_FD int top =
		mkdir(path, 0755) < 0 ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (top < 0)
		return error_sys(err, "make a layer");
	return stream_unpack(fd, top, lower, unpacking->keeps_owners, &unpacking->allowance, digest,
			     err) < 0
		       ? -1
		       : fd_take(&top);
}

/*
 * Other images will use it by its name, so its bytes must be what the name says. One that is stored
 * is read too, or to know the digest of a private image's layer would be to have it.
 */
static int add_layer(const char *part, const char *wanted, const char *chain, struct lower *lower,
		     struct unpacking *unpacking, struct error *err)
{
	static struct allowance needs_no_room = { IMAGE_BYTES_MAX, .why = IMAGE_TOO_LARGE };
	int *top = &lower->layers[lower->count];
	AUTO_FD int fd = part_open(part, err);
	struct digest found;

	if (fd < 0)
		return -1;
	if ((*top = open(FORMAT("/" DRAFT_STORED "/%s", chain),
			 O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0) {
		if (stream_unpack(fd, -1, lower, false, &needs_no_room, &found, err) < 0)
			return -1;
	} else if ((*top = unpack_into(FORMAT("/" DRAFT_LAYERS "/%s", chain), fd, lower, unpacking,
				       &found, err)) < 0) {
		return -1;
	}
	if (!streq(found.text, wanted))
		return error_set(err, ERR_INVALID,
				 "it has the wrong digest: sha256:%s, and not sha256:%s",
				 found.text, wanted);
	lower->count++;
	return 0;
}

/* Adds each one's name to `names`. That is its chain id, as the OCI specification defines it. */
static int add_layers(const json_t *image, json_t *names, struct unpacking *unpacking,
		      struct error *err)
{
	const json_t *parts = json_object_get(image, "layers");
	const json_t *digests = json_object_get(
		json_object_get(json_object_get(image, "config"), "rootfs"), "diff_ids");
	size_t count = json_array_size(parts);
	struct lower lower = { 0 };
	struct digest chain;

	if (!count || count > IMAGE_LAYERS_MAX || count != json_array_size(digests))
		return error_set(
			err, ERR_INVALID,
			"it has %zu layers and %zu digests for them; it needs 1 to %d of each",
			count, json_array_size(digests), IMAGE_LAYERS_MAX);
	for (size_t i = 0; i < count; i++) {
		const char *digest = digest_in(json_array_get(digests, i));

		if (!digest)
			return error_set(err, ERR_INVALID, "layer %zu has no SHA-256 digest",
					 i + 1);
		if (i)
			chain = digest_of(
				slice_of_text(FORMAT("sha256:%s sha256:%s", chain.text, digest)));
		else
			memcpy(chain.text, digest, sizeof(chain.text));
		confine_report(FORMAT("unpacking layer %zu of %zu", i + 1, count));
		if (add_layer(json_string_value(json_array_get(parts, i)) ?: "", digest, chain.text,
			      &lower, unpacking, err) < 0)
			return error_prefix(err, "layer %zu", i + 1);
		if (json_array_append_new(names, json_string(chain.text)) < 0)
			return error_no_memory(err);
	}
	return 0;
}

static int write_record(const char *id, json_t *layers, const json_t *settings, struct error *err)
{
	AUTO_JSON json_t *record = json_pack("{si so sO sO* sO* sO*}", "version", IMAGES_VERSION,
					     "id", json_sprintf("sha256:%s", id), "layers", layers,
					     "env", json_object_get(settings, "Env"), "volumes",
					     json_object_get(settings, "Volumes"), "user",
					     json_object_get(settings, "User"));

	if (json_array_size(json_object_get(record, "env")) > ENV_MAX ||
	    json_dumpb(record, NULL, 0, 0) > IMAGE_RECORD_MAX / 2)
		return error_set(err, ERR_TOO_LARGE, "its variables are too many, or too long");
	return json_dump_file(record, "/" DRAFT_RECORD, 0) < 0 ? error_sys(err, "write its record")
							       : 0;
}

/* An archive that holds no image is a root, and so is already unpacked as a layer. */
static int take_as_root(const char *digest, json_t *layers, struct error *err)
{
	/* As from a `docker save` that failed. */
	if (streq(digest, digest_of(slice_of_text("")).text))
		return error_set(err, ERR_INVALID, "the archive is empty");
	if (rename("/" DRAFT_SOURCE, FORMAT("/" DRAFT_LAYERS "/%s", digest)) < 0 ||
	    json_array_append_new(layers, json_string(digest)) < 0)
		return error_sys(err, "make a layer");
	return write_record(digest, layers, NULL, err);
}

int unpack_run(struct unpacking *unpacking, struct error *err)
{
	AUTO_JSON json_t *layers = json_array();
	struct digest digest;

	if (unpacking->reads_archive) {
		confine_report("reading the archive");
		if (unpack_into("/" DRAFT_SOURCE, STDIN_FILENO, &(struct lower){ 0 }, unpacking,
				&digest, err) < 0)
			return -1;
	}
	if (chdir("/" DRAFT_SOURCE) < 0)
		return error_sys(err, "enter what was fetched");
	if (unpacking->reads_archive && !manifest_is_here())
		return take_as_root(digest.text, layers, err);

	AUTO_JSON json_t *image = manifest_read(unpacking->name, err);

	if (!image || add_layers(image, layers, unpacking, err) < 0)
		return -1;
	return write_record(json_text_or(image, "id", ""), layers,
			    json_object_get(json_object_get(image, "config"), "config"), err);
}
