/* The words that users see for a status or an error code. */
#include "common/wire/message.h"

const char *const job_status_names[] = {
	[JOB_EXITED] = "exited",
	[JOB_SIGNALED] = "signaled",
	[JOB_TIMED_OUT] = "timed_out",
	[JOB_OUT_OF_MEMORY] = "out_of_memory",
	[JOB_CANCELLED] = "cancelled",
	[JOB_START_FAILED] = "start_failed",
	[JOB_SANDBOX_LOST] = "sandbox_lost",
};

const char *const error_code_names[] = {
	[ERR_INVALID] = "invalid_request", [ERR_UNAUTHENTICATED] = "unauthenticated",
	[ERR_DENIED] = "denied",           [ERR_NOT_FOUND] = "not_found",
	[ERR_CONFLICT] = "conflict",       [ERR_TOO_LARGE] = "too_large",
	[ERR_OVER_QUOTA] = "over_quota",   [ERR_UNAVAILABLE] = "unavailable",
};
