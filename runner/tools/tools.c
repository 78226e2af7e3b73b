#include "runner/tools/tools.h"

#include <sys/utsname.h>

#include "runner/files/file.h"
#include "runner/tools/call.h"
#include "runner/tools/spelling.h"

static int tool_write_file(const struct tool_call *call, struct error *err)
{
	AUTO_FD int lock UNUSED = call_lock(call);

	if (file_replace(call->path, file_fill_from_input, NULL) < 0)
		return call_fail(call, "failed to write file", 0, err);
	return 0;
}

/* Two fields, each ended by NUL: what `uname -a` says, and the directory. */
static int tool_get_info(const struct tool_call *call, struct error *err)
{
	struct utsname host;

	if (uname(&host) < 0)
		return error_sys(err, "uname");
	printf("%s %s %s %s %s GNU/Linux%c%s%c", host.sysname, host.nodename, host.release,
	       host.version, host.machine, '\0', *call->cwd ? call->cwd : call->path, '\0');
	return 0;
}

int tools_run(const struct job_request *job, struct error *err)
{
	static tool_function *const functions[TOOL_COUNT] = {
		[TOOL_READ_FILE] = tool_read_file,
		[TOOL_FILE_GLOB_SEARCH] = tool_file_glob_search,
		[TOOL_GREP_SEARCH] = tool_grep_search,
		[TOOL_WRITE_FILE] = tool_write_file,
		[TOOL_EDIT_FILE] = tool_edit_file,
		[TOOL_GET_INFO] = tool_get_info,
	};
	static char output[DATA_MAX], mended[PATH_MAX];
	bool is_for_docker = tool_is_for_docker(job->tool);
	tool_function *function = is_for_docker ? tool_docker : functions[job->tool];
	/* Left for reporting on a search or a command that ran out of time. */
	uint64_t spare_ms = MIN(job->timeout_ms / 4, is_for_docker ? 10 * SECOND_MS : UNLIMITED);
	struct tool_call call = { .tool = job->tool,
				  .arguments = job->argv,
				  .cwd = job->cwd,
				  .give_up_ms = now_ms() + job->timeout_ms - spare_ms };

	if (!function)
		return error_set(err, ERR_INVALID, "%s does not run in a sandbox",
				 tool_names[job->tool]);
	call.given = spelling_mend(call_text(&call, "path"), call.cwd, mended);
	if ((job->tool == TOOL_WRITE_FILE || job->tool == TOOL_EDIT_FILE) &&
	    file_names_directory(call.given)) {
		errno = EISDIR;
		return call_fail(&call, "failed to write file", 0, err);
	}
	if (!is_for_docker && path_resolve(call.given, call.cwd, call.path) < 0)
		return call_fail(&call, "cannot use the path", 0, err);
	setvbuf(stdout, output, _IOFBF, sizeof(output));
	if (function(&call, err) < 0)
		return -1;
	return fflush(stdout) == 0 ? 0 : error_sys(err, "write the answer");
}

bool tools_run_at_once(const struct job_request *job, struct slice *answer)
{
	static char text[TOOL_TEXT_MAX + KIB];
	struct tool_call call = { .arguments = job->argv, .cwd = job->cwd, .given = "" };

	if (job->tool != TOOL_READ_FILE ||
	    path_resolve(call_text(&call, "path"), call.cwd, call.path) < 0)
		return false;

	FILE *out = fmemopen(text, sizeof(text), "w");
	long size = out && tool_read_file_at_once(&call, out) ? ftell(out) : -1;

	*answer = (struct slice){ (const uint8_t *)text, (size_t)size };
	return out && fclose(out) == 0 && size >= 0;
}
