#include "images/stream.h"

#include <gnutls/crypto.h>

#define BLOCK_SIZE (256 * KIB)

struct stream {
	struct archive *file;
	gnutls_hash_hd_t hash; /* not libsodium's, which takes five times as long */
	struct allowance *allowance;
	struct error failure;
	bool has_failed;
};

static la_ssize_t fail(struct stream *stream)
{
	const char *why = archive_error_string(stream->file);

	stream->has_failed = true;
	return error_set(&stream->failure, ERR_INVALID, "it is damaged or cut short: %s",
			 why ?: "no data");
}

static la_ssize_t on_read(struct archive *tar UNUSED, void *context, const void **bytes)
{
	static uint8_t block[BLOCK_SIZE];
	struct stream *stream = context;
	la_ssize_t size = archive_read_data(stream->file, block, sizeof(block));

	*bytes = block;
	if (size < 0)
		return fail(stream);
	if ((stream->has_failed =
		     allowance_spend(stream->allowance, (uint64_t)size, &stream->failure) < 0))
		return -1;
	gnutls_hash(stream->hash, block, (size_t)size);
	return size;
}

static int unpack(struct stream *stream, struct archive *tar, int fd, int top,
		  const struct lower *lower, bool keeps_owners, struct error *err)
{
	struct archive_entry *whole;
	const void *rest;

	/* These four and no more, since for others libarchive would run a program. */
	archive_read_support_filter_gzip(stream->file);
	archive_read_support_filter_zstd(stream->file);
	archive_read_support_filter_bzip2(stream->file);
	archive_read_support_filter_xz(stream->file);
	archive_read_support_format_raw(stream->file);
	archive_read_support_format_empty(stream->file);
	archive_read_support_format_tar(tar);

	int status = archive_read_open_fd(stream->file, fd, BLOCK_SIZE)
			     ?: archive_read_next_header(stream->file, &whole);

	/* Some builders write a layer with no entries as no bytes. */
	if (status != ARCHIVE_OK)
		return status == ARCHIVE_EOF ? 0 : (int)fail(stream);
	if (archive_read_open(tar, stream, NULL, on_read, NULL) != ARCHIVE_OK)
		return error_set(err, ERR_INVALID, "it is no tar archive");
	if (top >= 0 && layer_write(tar, top, lower, keeps_owners, stream->allowance, err) < 0)
		return -1;
	/* The digest is also of what follows the archive's end. */
	while (on_read(tar, stream, &rest) > 0)
		;
	return 0;
}

int stream_unpack(int fd, int top, const struct lower *lower, bool keeps_owners,
		  struct allowance *allowance, struct digest *digest, struct error *err)
{
	struct stream stream = { archive_read_new(), .allowance = allowance };
	struct archive *tar = archive_read_new();
	uint8_t hash[DIGEST_LENGTH / 2];
	int result = -1;

	if (!stream.file || !tar || gnutls_hash_init(&stream.hash, GNUTLS_DIG_SHA256) < 0) {
		error_no_memory(err);
	} else {
		result = unpack(&stream, tar, fd, top, lower, keeps_owners, err);
		gnutls_hash_deinit(stream.hash, hash);
		sodium_bin2hex(digest->text, sizeof(digest->text), hash, sizeof(hash));
	}
	archive_read_free(tar);
	archive_read_free(stream.file);
	if (stream.has_failed)
		*err = stream.failure;
	return stream.has_failed ? -1 : result;
}
