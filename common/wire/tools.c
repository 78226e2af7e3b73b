#include "common/wire/tools.h"

const char *const tool_names[] = {
	[TOOL_NONE] = "all",
	[TOOL_READ_FILE] = "read_file",
	[TOOL_FILE_GLOB_SEARCH] = "file_glob_search",
	[TOOL_GREP_SEARCH] = "grep_search",
	[TOOL_EXEC_SHELL_COMMAND] = "exec_shell_command",
	[TOOL_WRITE_FILE] = "write_file",
	[TOOL_EDIT_FILE] = "edit_file",
	[TOOL_GET_INFO] = "get_info",
	[TOOL_GET_DATETIME] = "get_datetime",
	[TOOL_RUN_CODE] = "run_code",
	NULL,
};
