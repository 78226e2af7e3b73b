#include "images/manifest.h"

#include <sys/stat.h>

#include "common/base/image.h"
#include "common/base/tree.h"

#define DOCUMENT_MAX (4 * MIB)
#define NESTING_MAX 4

#if defined(__x86_64__)
#define ARCHITECTURE "amd64"
#else
#define ARCHITECTURE "arm64"
#endif

const char *digest_in(const json_t *text)
{
	const char *digest = after_prefix(json_string_value(text) ?: "", "sha256:");

	return text_is_digest(digest) ? digest : NULL;
}

int part_open(const char *path, struct error *err)
{
	AUTO_FD int fd = open_resolving(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, RESOLVE_BENEATH);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return error_set(err, ERR_INVALID, "it lacks the file %.200s", path);
	return fd_take(&fd);
}

/* A file that is named by a digest must have it. */
static json_t *read_document(const char *path, struct digest *digest, struct error *err)
{
	AUTO_FD int fd = part_open(path, err);
	AUTO_BUFFER struct buffer text = { 0 };
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	json_t *document = NULL;

	if (fd < 0)
		return NULL;

	int result = read_all(fd, &text, DOCUMENT_MAX);

	*digest = digest_of(buffer_slice(&text));
	if (result < 0)
		error_sys(err, "read %.200s", path);
	else if (strspn(name, CHARS_HEX) == DIGEST_LENGTH && !after_prefix(name, digest->text))
		error_set(err, ERR_INVALID, "%.200s has the wrong digest, sha256:%s", path,
			  digest->text);
	else if (!(document = json_loadb((const char *)buffer_bytes(&text), buffer_size(&text), 0,
					 NULL)))
		error_set(err, ERR_INVALID, "%.200s is not JSON", path);
	return document;
}

/* Takes `layers`. */
static json_t *with_config(const char *path, json_t *layers, struct error *err)
{
	AUTO_JSON json_t *paths = layers;
	struct digest id;
	AUTO_JSON json_t *config = read_document(path, &id, err);
	json_t *image = json_pack("{ss sO sO}", "id", id.text, "config", config, "layers", paths);

	if (config && !image)
		error_no_memory(err);
	return image;
}

static bool names_it(const char *given, const char *name)
{
	char normal[IMAGE_NAME_MAX];
	struct error no_name;

	/* An OCI layout may have only the tag. */
	return given && (streq(given, strrchr(name, ':') + 1) ||
			 (image_normalize(given, normal, &no_name) == 0 && streq(normal, name)));
}

static json_t *refuse_several(const char *name, struct error *err)
{
	error_set(err, ERR_INVALID, "it holds several images, and none is named %s",
		  image_familiar(name));
	return NULL;
}

static json_t *read_saved(const json_t *images, const char *name, struct error *err)
{
	json_t *image, *tag,
		*chosen = json_array_size(images) == 1 ? json_array_get(images, 0) : NULL;
	size_t i, j;

	json_array_foreach(images, i, image)
		json_array_foreach(json_object_get(image, "RepoTags"), j, tag)
			if (names_it(json_string_value(tag), name))
				chosen = image;
	if (!chosen)
		return refuse_several(name, err);
	return with_config(json_text_or(chosen, "Config", ""),
			   json_incref(json_object_get(chosen, "Layers")) ?: json_array(), err);
}

static int find_blob(const json_t *descriptor, const char *what, char path[static PATH_MAX],
		     struct error *err)
{
	const char *digest = digest_in(json_object_get(descriptor, "digest"));

	return digest ? path_format(path, "blobs/sha256/%s", digest)
		      : error_set(err, ERR_INVALID, "its manifest has no SHA-256 digest for %s",
				  what);
}

static bool is_for_us(const json_t *descriptor)
{
	const json_t *platform = json_object_get(descriptor, "platform");

	return streq(json_text_or(platform, "os", "linux"), "linux") &&
	       streq(json_text_or(platform, "architecture", ARCHITECTURE), ARCHITECTURE);
}

/* Of one platform's variants, the first asks the least of the processor. */
static const json_t *choose(const json_t *index, const char *name, struct error *err)
{
	json_t *descriptor, *first = NULL;
	size_t i, count = 0;

	json_array_foreach(json_object_get(index, "manifests"), i, descriptor) {
		const json_t *notes = json_object_get(descriptor, "annotations");
		const char *reference =
			json_text_or(notes, "org.opencontainers.image.ref.name", NULL);

		if (!is_for_us(descriptor))
			continue;
		if (names_it(json_text_or(notes, "io.containerd.image.name", reference), name))
			return descriptor;
		first = first ?: descriptor;
		count += reference != NULL;
	}
	if (!first)
		error_set(err, ERR_INVALID, "it has no image for linux/" ARCHITECTURE);
	return count > 1 ? refuse_several(name, err) : first;
}

static json_t *read_layout(const char *path, const char *name, int depth, struct error *err)
{
	struct digest unused;
	AUTO_JSON json_t *document = read_document(path, &unused, err);
	AUTO_JSON json_t *layers = json_array();
	char blob[PATH_MAX];
	json_t *layer;
	size_t i;

	if (!document)
		return NULL;
	if (json_object_get(document, "manifests") && depth < NESTING_MAX) {
		const json_t *chosen = choose(document, name, err);

		if (!chosen || find_blob(chosen, "the image", blob, err) < 0)
			return NULL;
		return read_layout(blob, name, depth + 1, err);
	}
	json_array_foreach(json_object_get(document, "layers"), i, layer) {
		if (find_blob(layer, "a layer", blob, err) < 0)
			return NULL;
		json_array_append_new(layers, json_string(blob));
	}
	if (find_blob(json_object_get(document, "config"), "its settings", blob, err) < 0)
		return NULL;
	return with_config(blob, json_incref(layers), err);
}

/* A root may have a manifest.json of some other kind. */
static json_t *read_saved_list(void)
{
	struct digest unused;
	struct error none;
	AUTO_JSON json_t *list = read_document("manifest.json", &unused, &none);

	return json_object_get(json_array_get(list, 0), "Config") ? json_incref(list) : NULL;
}

bool manifest_is_here(void)
{
	AUTO_JSON json_t *saved = read_saved_list();

	return saved || access("oci-layout", F_OK) == 0;
}

/* Docker writes both, and its index may list platforms that it has left out. */
json_t *manifest_read(const char *name, struct error *err)
{
	AUTO_JSON json_t *saved = read_saved_list();

	return saved ? read_saved(saved, name, err) : read_layout("index.json", name, 0, err);
}
