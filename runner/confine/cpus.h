/*
 * How many CPUs a job sees. A limit on CPU time hides none, so a program would start a worker for
 * each of the host's, and outgrow its memory. Tying a sandbox to that many CPUs would leave it
 * waiting for one while others are idle.
 *
 * So jobs run on any CPU, but are shown only as many as the limit amounts to: in the kernel's list
 * of those that are online, which the launcher covers, and by sched_getaffinity, which the runner
 * answers.
 */
#pragma once

#include <sched.h>

#include "common/base/util.h"

/* `millicpus` is the attested limit. */
void cpus_init(uint64_t millicpus);

bool cpus_are_hidden(void);

/* Leaves only those that are shown. Returns whether that changed it. */
bool cpus_narrow(cpu_set_t *set);

/* Ties a thread, or for 0 this one, to those. It is for one whose calls the runner cannot answer.
 */
void cpus_bind(pid_t thread);
