/* Gives a target each input in a saved corpus. Unlike libFuzzer, it needs no build of its own. */
#include <archive.h>
#include <archive_entry.h>

#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv)
{
	struct archive *corpus = archive_read_new();
	struct archive_entry *entry;
	size_t count = 0;
	int status;

	must(argc == 2 && corpus);
	archive_read_support_filter_gzip(corpus);
	archive_read_support_format_tar(corpus);
	must(archive_read_open_filename(corpus, argv[1], 64 * KIB) == ARCHIVE_OK);
	while ((status = archive_read_next_header(corpus, &entry)) == ARCHIVE_OK) {
		size_t size = (size_t)archive_entry_size(entry);
		AUTO_FREE uint8_t *input = malloc(size ?: 1);

		must(input && archive_read_data(corpus, input, size) == (la_ssize_t)size);
		fprintf(stderr, "%s\n", archive_entry_pathname(entry));
		LLVMFuzzerTestOneInput(input, size);
		count++;
	}
	must(status == ARCHIVE_EOF && count > 0);
	return archive_read_free(corpus);
}
