/* /mcp: the Model Context Protocol over Streamable HTTP. It has tools and nothing else. */
#pragma once

#include "supervisor/api/handlers.h"

route_handler mcp_post;
exchange_refuser mcp_refuse;
