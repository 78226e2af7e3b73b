/*
 * A local runner that plays the Python which a test has appended to this program, after a zero
 * byte. A script cannot be the runner itself, since that starts before its root is there.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
	static char tail[65536];
	const off_t size = sizeof(tail) - 1;
	int status, self = wait(&status) < 0 || status
				   ? -1
				   : open("/proc/self/exe", O_RDONLY | O_CLOEXEC);

	if (self < 0 || lseek(self, -size, SEEK_END) < 0 || read(self, tail, (size_t)size) != size)
		return 1;

	const char *mark = memrchr(tail, '\0', (size_t)size);

	if (mark)
		execl("/usr/bin/python3", "/usr/bin/python3", "-Ic", mark + 1, (char *)NULL);
	return 1;
}
