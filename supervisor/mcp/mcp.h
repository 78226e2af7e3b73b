/* /mcp: the Model Context Protocol over Streamable HTTP. It has tools and nothing else. */
#pragma once

#include "supervisor/api/handlers.h"

exchange_action mcp_post;
exchange_refuser mcp_refuse;
