#include "runner/jobs/proxy_variables.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "common/base/io.h"

/*
 * Java reads only properties, and knows the loopback's names itself. Maven 3.9 and 4 must each be
 * told to read them. An image's own options come last, and so win.
 */
static int tell_java(uint64_t port, const char *hostname)
{
	const char *others = getenv("JAVA_TOOL_OPTIONS") ?: "";
	AUTO_FREE char *options = NULL;

	if (asprintf(&options,
		     "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=%" PRIu64
		     " -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=%" PRIu64
		     " -Dhttp.nonProxyHosts=localhost|127.0.0.1|%s"
		     " -Daether.connector.http.useSystemProperties=true"
		     " -Daether.transport.apache.useSystemProperties=true%s%s",
		     port, port, hostname, *others ? " " : "", others) < 0)
		return -1;
	return setenv("JAVA_TOOL_OPTIONS", options, 1);
}

int proxy_variables_set(uint64_t port)
{
	struct utsname host;

	if (uname(&host) < 0)
		return -1;

	const char *url = FORMAT("http://127.0.0.1:%" PRIu64, port);
	/* A server that listens on every address tends to print one of the last two. */
	const char *own = FORMAT("localhost,127.0.0.1,::1,0.0.0.0,%s", host.nodename);

	return setenv("http_proxy", url, 1) | setenv("HTTP_PROXY", url, 1) |
	       setenv("https_proxy", url, 1) | setenv("HTTPS_PROXY", url, 1) |
	       setenv("no_proxy", own, 1) | setenv("NO_PROXY", own, 1) |
	       setenv("NODE_USE_ENV_PROXY", "1", 0) | tell_java(port, host.nodename);
}
