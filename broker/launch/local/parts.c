#include "broker/launch/local/parts.h"

#include <fcntl.h>
#include <stdalign.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "common/wire/state_dir.h"

#define SLOTS ((size_t)3 * PART_COUNT)
#define LISTING_TIMEOUT_MS (5 * SECOND_MS)

const char *const part_names[PART_COUNT] = { WORKSPACE_FILES, WORKSPACE_HOME, WORKSPACE_ROOT };

static struct parts held;
static bool is_holding;

static int *slot(struct parts *parts, size_t index)
{
	struct part *part = &parts->items[index / 3];

	return (int *[]){ &part->changes, &part->whole, &part->index }[index % 3];
}

struct parts parts_none(void)
{
	struct parts parts = { .image_record = -1 };

	for (size_t i = 0; i < SLOTS; i++)
		*slot(&parts, i) = -1;
	return parts;
}

int parts_send(int socket, const struct parts *parts)
{
	struct parts sent = *parts;
	int fds[SLOTS];
	size_t count = 0;

	for (size_t i = 0; i < SLOTS; i++)
		if (*slot(&sent, i) >= 0)
			fds[count++] = *slot(&sent, i);
	return fds_send(socket, fds, count, (struct slice){ (const uint8_t *)&sent, sizeof(sent) });
}

/* Returns whether they came. */
static bool receive(int socket)
{
	alignas(struct cmsghdr) char control[CMSG_SPACE(SLOTS * sizeof(int))] = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ &held, sizeof(held) },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	const uint8_t *next = CMSG_DATA((struct cmsghdr *)control);

	if (recvmsg(socket, &message, MSG_CMSG_CLOEXEC) != sizeof(held) ||
	    message.msg_flags & MSG_CTRUNC)
		return false;
	for (size_t i = 0; i < SLOTS; i++)
		if (*slot(&held, i) >= 0) {
			memcpy(slot(&held, i), next, sizeof(int));
			next += sizeof(int);
		}
	return true;
}

int parts_hold(int socket, const struct launch *launch, int image_record, struct error *err)
{
	if (launcher_wait(&(struct pollfd){ socket, POLLIN }, 1, UNLIMITED, true) != WAIT_READY)
		return launcher_stopped(err);
	if (!(is_holding = receive(socket)))
		return 0;
	held.image_record = launch->has_writable_root ? image_record : -1;
	held.uid = launch->uid;
	held.gid = launch->gid;

	AUTO_FD int listing = memfd_create("parts", MFD_CLOEXEC);

	if (write_all(listing, &held, sizeof(held)) < 0 ||
	    dup3(listing, LAUNCHER_FD_PARTS, O_CLOEXEC) < 0)
		return error_sys(err, "list the sandbox's directories");
	return 0;
}

/* The listing goes first, since the numbers in it will be used again. */
void parts_release(void)
{
	if (!is_holding || ftruncate(LAUNCHER_FD_PARTS, 0) < 0)
		return;
	is_holding = false;
	for (size_t i = 0; i < SLOTS; i++)
		fd_close(slot(&held, i));
}

static int reopen(int *fd)
{
	return *fd < 0 ? 0
		       : (*fd = openat(LAUNCHER_FD_PARTS, FORMAT("fd/%d", *fd),
				       O_RDONLY | O_CLOEXEC));
}

static bool read_listing(struct parts *parts)
{
	AUTO_FD int listing = LAUNCHER_FD_PARTS;

	return reopen(&listing) >= 0 && read(listing, parts, sizeof(*parts)) == sizeof(*parts);
}

int parts_open(struct parts *parts, struct error *err)
{
	uint64_t deadline_ms = now_ms() + LISTING_TIMEOUT_MS;
	int failed = 0;

	/* The sandbox can be ready a moment before its launcher has listed them. */
	while (!read_listing(parts))
		if (launcher_is_told_to_stop(1) || now_ms() > deadline_ms)
			return error_set(err, ERR_UNAVAILABLE,
					 "the sandbox's launcher has no files");
	for (size_t i = 0; i < SLOTS; i++)
		failed |= reopen(slot(parts, i)) < 0;
	/* If it is still there, so was each number's file. */
	if (failed || reopen(&parts->image_record) < 0 || !read_listing(&(struct parts){ 0 }))
		return error_sys(err, "open the sandbox's files");
	return 0;
}
