/* Files built into the supervisor, since it can open none. CMakeLists.txt lists them too. */
#include "common/base/embed.h"
#include "supervisor/api/handlers.h"

/* A page can load nothing from elsewhere, be framed by nobody, and turn no text into markup. */
#define CONTENT_POLICY                                                                             \
	"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "          \
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "        \
	"require-trusted-types-for 'script'; trusted-types 'none'"

/* clang-format off */
EMBED(openapi, "supervisor/api/openapi.json");
EMBED(page, "supervisor/console/index.html");
EMBED(style, "supervisor/console/style.css");
EMBED(icon, "supervisor/console/icon.svg");
EMBED(api_script, "supervisor/console/api.js");
EMBED(cells_script, "supervisor/console/cells.js");
EMBED(files_script, "supervisor/console/files.js");
EMBED(main_script, "supervisor/console/main.js");
EMBED(verify_script, "supervisor/console/verify.js");
EMBED(view_script, "supervisor/console/view.js");
EMBED(probe, "probe.tar");

#define SCRIPT "text/javascript; charset=utf-8"

static const struct asset {
	const char *path, *type, *start, *end;
} assets[] = {
	{ "/openapi.json",      "application/json",         openapi,       openapi_end },
	{ "/",                  "text/html; charset=utf-8", page,          page_end },
	{ "/console/style.css", "text/css; charset=utf-8",  style,         style_end },
	{ "/console/icon.svg",  "image/svg+xml",            icon,          icon_end },
	{ "/console/api.js",    SCRIPT,                     api_script,    api_script_end },
	{ "/console/cells.js",  SCRIPT,                     cells_script,  cells_script_end },
	{ "/console/files.js",  SCRIPT,                     files_script,  files_script_end },
	{ "/console/main.js",   SCRIPT,                     main_script,   main_script_end },
	{ "/console/verify.js", SCRIPT,                     verify_script, verify_script_end },
	{ "/console/view.js",   SCRIPT,                     view_script,   view_script_end },
	{ "/v1/probe",          "application/x-tar",        probe,         probe_end },
};
/* clang-format on */

void assets_serve(struct exchange *exchange)
{
	for (const struct asset *asset = assets; asset < assets + COUNT(assets); asset++) {
		if (!streq(asset->path, exchange->path))
			continue;
		exchange_reply_constant(
			exchange, asset->type,
			(struct slice){ (const uint8_t *)asset->start,
					(uintptr_t)asset->end - (uintptr_t)asset->start });
		exchange_add_header(exchange, "Content-Security-Policy", CONTENT_POLICY);
		exchange_add_header(exchange, "Referrer-Policy", "no-referrer");
		exchange_add_header(exchange, "Cross-Origin-Opener-Policy", "same-origin");
		return;
	}
	reply_failure(exchange, ERR_NOT_FOUND, "there is no file %.200s", exchange->path);
}
