/* /tools, as llama-server has it. docs/differences.md lists where this departs from that. */
#pragma once

#include "supervisor/api/handlers.h"

exchange_action llama_list, llama_call;
exchange_refuser llama_refuse;
