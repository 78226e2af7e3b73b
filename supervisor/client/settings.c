#include "supervisor/client/settings.h"

struct settings settings = { .api_prefix = "", .preview_domain = "" };

int settings_update(const struct configuration *configuration, struct error *err)
{
	const struct strings *origins = &configuration->origins;
	struct settings new = { .is_keyless = settings.is_keyless,
				.generation = settings.generation + 1,
				.has_tools_route = configuration->has_tools_route,
				.is_draining = configuration->is_draining };
	bool is_whole =
		(new.api_prefix = arena_printf(&new.arena, "%s", configuration->api_prefix)) &&
		(new.preview_domain =
			 arena_printf(&new.arena, "%s", configuration->preview_domain)) &&
		(new.origins.items =
			 arena_alloc(&new.arena, origins->count, sizeof(*origins->items)));

	for (size_t i = 0; is_whole && i < origins->count; i++)
		is_whole = (new.origins.items[new.origins.count++] =
				    arena_printf(&new.arena, "%s", origins->items[i]));
	arena_done(is_whole ? &settings.arena : &new.arena);
	if (!is_whole)
		return error_no_memory(err);
	settings = new;
	return 0;
}
