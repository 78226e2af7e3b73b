/*
 * What a cell's job writes: records, each a size and then so many bytes. Those are a letter for the
 * kind and then fields, each a size and its bytes. A size is 32 bits, big-endian.
 * runner/cells/bridge.py is the writer.
 */
#pragma once

#include "common/base/util.h"

#define CELL_RECORD_MAX (16 * MIB)

/* The job's exit code, if its action needs a context that is not there. */
#define CELL_EXIT_NO_CONTEXT 4

enum cell_record_kind {
	CELL_CONTEXT = 'k', /* a name, a language and a folder, for the action "list" */
	CELL_NOTICE = 'n',  /* what became of the last kernel */
	CELL_COUNT = 'c',   /* which of its kernel's cells this is */
	CELL_STDOUT = 'o',  /* text */
	CELL_STDERR = 'e',  /* text */
	CELL_DISPLAY = 'd', /* a media type and its data, for each of a result's forms */
	CELL_VALUE = 'v',   /* likewise, for the value of the last expression */
	CELL_ERROR = 'x',   /* name, value and traceback */
	CELL_LEFT_OUT =
		'l' /* something did not fit; and how many more bytes of stdout and stderr */
};
