/* Those who have asked for a reload. They wait for it to begin, to end, and to be in the log. */
#pragma once

#include "broker/core/requests/request.h"

/* Has the monitor read the policy again. */
int reread_ask(struct request *request, struct error *err);

/* A reload has ended, and no other is due. So it read the file after they had asked. */
void reread_note_loaded(void);

/* That one is in the log. */
void reread_answer(struct msg outcome);
