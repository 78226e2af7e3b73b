#include "supervisor/http/coding.h"

#include <strings.h>

#include "supervisor/http/decoder.h"
#include "supervisor/http/reply.h"

/* zlib's window and state, and a piece. */
#define DECODER_SIZE (112 * KIB)

/* Each asks for less than the whole body to be written, or for it to be written only if. */
static const char *const unheeded[] = { "Content-Range", "If-Match", "If-None-Match",
					"If-Unmodified-Since" };

/* A header may come more than once, and libmicrohttpd heeds only the first. */
struct survey {
	const struct exchange *exchange;
	unsigned compressions, framings;
	bool is_refused;
	struct error refusal;
};

static bool is_word(const char *text, size_t length, const char *word)
{
	return length == strlen(word) && strncasecmp(text, word, length) == 0;
}

static int unsupported(const char *name, const char *value, const char *remedy, struct error *err)
{
	error_set(err, ERR_INVALID, "%s: \"%.100s\" is not supported; %s", name, value, remedy);
	err->errnum = EMEDIUMTYPE;
	return -1;
}

static int count_compressions(struct survey *survey, const char *list)
{
	const char *word = list;

	for (size_t length; *(word += strspn(word, ", \t")); word += length) {
		length = strcspn(word, ", \t");
		if (is_word(word, length, "identity"))
			continue;
		if (survey->compressions++ ||
		    !(is_word(word, length, "gzip") || is_word(word, length, "x-gzip") ||
		      is_word(word, length, "deflate")))
			return unsupported("Content-Encoding", list,
					   "use gzip or deflate, once, or none", &survey->refusal);
	}
	return 0;
}

static int check_header(struct survey *survey, const char *name, const char *value)
{
	struct error *err = &survey->refusal;

	if (strcasecmp(name, "Content-Encoding") == 0)
		return count_compressions(survey, value);
	if (strcasecmp(name, "Transfer-Encoding") == 0 &&
	    (survey->framings++ || strcasecmp(value, "chunked") != 0))
		return unsupported(name, value,
				   "use chunked alone, and Content-Encoding to compress", err);
	if (strcasecmp(name, "Content-Type") == 0 && strncasecmp(value, "multipart/", 10) == 0)
		return unsupported(name, value, "send the bytes alone, as curl's -T does", err);
	if (strcasecmp(name, "Content-Length") == 0 &&
	    !streq(value, exchange_header(survey->exchange, name)))
		return error_set(err, ERR_INVALID, "%s: it is given twice", name);
	for (size_t i = 0; i < COUNT(unheeded); i++)
		if (strcasecmp(name, unheeded[i]) == 0)
			return error_set(err, ERR_INVALID,
					 "%s: it is not supported; a body is always taken whole",
					 name);
	return 0;
}

static enum MHD_Result on_header(void *context, enum MHD_ValueKind kind UNUSED, const char *name,
				 const char *value)
{
	struct survey *survey = context;

	survey->is_refused = check_header(survey, name, value ?: "") < 0;
	return survey->is_refused ? MHD_NO : MHD_YES;
}

static int add_decoder(struct exchange *exchange, struct error *err)
{
	if (exchange_charge(exchange, DECODER_SIZE, err) < 0)
		return -1;
	return (exchange->decoder = decoder_new()) ? 0 : error_no_memory(err);
}

bool coding_admit(struct exchange *exchange)
{
	struct survey survey = { .exchange = exchange };

	if (streq(exchange->method, "PUT") || streq(exchange->method, "POST"))
		MHD_get_connection_values(exchange->connection->http, MHD_HEADER_KIND, on_header,
					  &survey);
	if (survey.is_refused ||
	    (survey.compressions && add_decoder(exchange, &survey.refusal) < 0))
		reply_error(exchange, &survey.refusal);
	if (exchange->status == MHD_HTTP_UNSUPPORTED_MEDIA_TYPE && survey.compressions)
		exchange_add_header(exchange, "Accept-Encoding", "gzip, deflate");
	return !exchange->status;
}
