/*
 * Messages in a file in memory, which outlasts the process that wrote them. A kill cannot tear one
 * that lies within a page. Its reader checks it like any other message.
 */
#pragma once

#include "common/wire/codec.h"

#define JOURNAL_PAGE (4 * KIB)

/* These two move `offset` past the message. */
int journal_write(int fd, uint64_t *offset, const struct msg *msg, struct error *err);

/* 1 with a message that points only into `arena`; 0 if there is none there. */
int journal_read(int fd, uint64_t *offset, struct arena *arena, struct msg *msg, struct error *err);

/* As journal_read(), where anything but a message of this type is an error. */
int journal_expect(int fd, uint64_t *offset, enum msg_type type, struct arena *arena,
		   struct msg *msg, struct error *err);

void journal_erase(int fd, uint64_t offset, uint64_t size);

/* A new journal with these messages in it. */
int journal_new(const struct msg *msgs, size_t count, struct error *err);

/* Replaces this process, and passes on the journal to start from. Returns only on failure. */
int journal_exec_monitor(uint64_t mode, int journal, struct error *err);
