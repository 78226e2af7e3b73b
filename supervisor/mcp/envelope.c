#include "supervisor/mcp/envelope.h"

#include "common/base/base64.h"
#include "supervisor/http/reply.h"

#define META_CAPABILITIES "io.modelcontextprotocol/clientCapabilities"

static const char *handshake_versions[] = { "2025-11-25", "2025-06-18", "2025-03-26",
					    "2024-11-05" };

static bool has_handshake(const char *version)
{
	return strings_contain((struct strings){ handshake_versions, COUNT(handshake_versions) },
			       version);
}

const char *envelope_agree(const char *asked)
{
	return has_handshake(asked) ? asked : handshake_versions[0];
}

json_t *envelope_versions(void)
{
	json_t *versions = json_pack("[s]", MCP_STATELESS_VERSION);

	for (size_t i = 0; i < COUNT(handshake_versions); i++)
		json_array_append_new(versions, json_string(handshake_versions[i]));
	return versions;
}

json_t *rpc_error(enum rpc_code code, const char *message)
{
	return json_pack("{si so}", "code", code, "message", json_lossy_text(message));
}

static json_t *unsupported(const char *version)
{
	json_t *error = rpc_error(RPC_UNSUPPORTED_VERSION,
				  FORMAT("unsupported protocol version %.64s", version));

	json_object_set_new(error, "data",
			    json_pack("{so so}", "supported", envelope_versions(), "requested",
				      json_lossy_text(version)));
	return error;
}

/* A value that a header cannot carry comes as =?base64?...?=. */
static bool header_is(const struct exchange *exchange, const char *name, const char *wanted)
{
	const char *value = exchange_header(exchange, name);
	const char *encoded = value ? after_prefix(value, "=?base64?") : NULL;
	AUTO_BUFFER struct buffer decoded = { 0 };

	if (!encoded || strlen(encoded) < 2 || !streq(encoded + strlen(encoded) - 2, "?="))
		return value && streq(value, wanted);
	return base64_decode((struct slice){ (const uint8_t *)encoded, strlen(encoded) - 2 },
			     &decoded) == 0 &&
	       buffer_size(&decoded) == strlen(wanted) &&
	       memcmp(buffer_bytes(&decoded), wanted, strlen(wanted)) == 0;
}

/* A proxy may have decided by the headers, so they must say what the body says. */
static json_t *check_stateless(const struct envelope *envelope, const struct exchange *exchange)
{
	const json_t *meta = json_object_get(envelope->params, "_meta");
	const char *version = json_text_or(meta, MCP_META_VERSION, NULL);
	const char *tool = json_text_or(envelope->params, "name", NULL);
	const char *mismatch = NULL;

	if (!version || !json_is_object(json_object_get(meta, META_CAPABILITIES)))
		return rpc_error(RPC_INVALID_PARAMS,
				 "params._meta needs " MCP_META_VERSION " and " META_CAPABILITIES);
	if (!header_is(exchange, "MCP-Protocol-Version", version))
		mismatch = "MCP-Protocol-Version";
	else if (!header_is(exchange, "Mcp-Method", envelope->method))
		mismatch = "Mcp-Method";
	else if (streq(envelope->method, "tools/call") && tool &&
		 !header_is(exchange, "Mcp-Name", tool))
		mismatch = "Mcp-Name";
	if (mismatch)
		return rpc_error(RPC_HEADER_MISMATCH,
				 FORMAT("the %s header does not match the body", mismatch));
	return streq(version, MCP_STATELESS_VERSION) ? NULL : unsupported(version);
}

json_t *envelope_read(struct envelope *envelope, const struct exchange *exchange, json_t *body)
{
	const char *header = exchange_setting(exchange, "MCP-Protocol-Version");
	json_t *id = json_object_get(body, "id");
	bool is_response = json_object_get(body, "result") || json_object_get(body, "error");

	/* Each reply repeats it. */
	bool is_id = json_is_integer(id) || (json_is_string(id) && json_string_length(id) <= KIB);

	*envelope = (struct envelope){ .id = is_id ? id : NULL,
				       .method = json_text_or(body, "method", ""),
				       .params = json_object_get(body, "params") };
	/* We ask a client nothing, so an answer is dropped as a notification is. */
	if (is_response && !*envelope->method) {
		envelope->id = NULL;
		return NULL;
	}
	if (!streq(json_text_or(body, "jsonrpc", ""), "2.0") || !*envelope->method ||
	    id != envelope->id)
		return rpc_error(
			RPC_INVALID_REQUEST,
			"a request needs \"jsonrpc\": \"2.0\", a method, and an integer or "
			"a string of up to 1024 bytes as its id");
	if (envelope->params && !json_is_object(envelope->params) &&
	    !json_is_null(envelope->params))
		return rpc_error(RPC_INVALID_PARAMS, "params must be an object");
	if (!id || streq(envelope->method, "initialize"))
		return NULL;
	envelope->is_stateless =
		json_object_get(json_object_get(envelope->params, "_meta"), MCP_META_VERSION) ||
		(header && streq(header, MCP_STATELESS_VERSION)) ||
		streq(envelope->method, "server/discover");
	if (envelope->is_stateless)
		return check_stateless(envelope, exchange);
	return !header || has_handshake(header) ? NULL : unsupported(header);
}
