/* The files that an image has where the sandbox has a directory of its own. */
#pragma once

/* Copies them into each that is new. Before any job, so it may wait. A failure is fatal. */
void seed_directories(void);
