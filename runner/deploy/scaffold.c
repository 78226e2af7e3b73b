/* docker_init. */
#include <sys/stat.h>

#include "runner/deploy/command.h"

/* clang-format off */
/* The first whose manifest is there wins. */
static const struct kind {
	const char *name, *manifests, *image, *port, *ignored, *steps, *command;
} kinds[] = {
	{ "pnpm", "pnpm-lock.yaml pnpm-workspace.yaml", "node:22-slim", "3000", "node_modules\n",
	  "RUN npm install --global pnpm\n"
	  "COPY . .\n"
	  "RUN pnpm install && pnpm run --if-present build\n",
	  "[\"pnpm\", \"start\"]" },
	{ "node", "package.json", "node:22-slim", "3000", "node_modules\n",
	  "COPY package*.json ./\n"
	  "RUN if [ -f package-lock.json ]; then npm ci; else npm install; fi\n"
	  "COPY . .\n"
	  "RUN npm run --if-present build\n",
	  "[\"npm\", \"start\"]" },
	{ "go", "go.mod", "golang:1", "8080", "",
	  "COPY go.* ./\n"
	  "RUN go mod download\n"
	  "COPY . .\n"
	  "RUN go build -o /usr/local/bin/app .\n",
	  "[\"app\"]" },
	{ "python", "pyproject.toml requirements.txt setup.py", "python:3.13-slim", "8000",
	  "__pycache__\n.venv\nvenv\n",
	  "ENV PYTHONUNBUFFERED=1\n"
	  "COPY . .\n"
	  "RUN if [ -f requirements.txt ]; then pip install --no-cache-dir -r requirements.txt; \\\n"
	  "    elif [ -f pyproject.toml ] || [ -f setup.py ]; then pip install --no-cache-dir .; fi\n",
	  "[\"sh\", \"-c\", \"exec python3 $(ls main.py app.py 2>/dev/null | head -n 1)\"]" },
	{ "rust", "Cargo.toml", "rust:1-slim", "8080", "target\n",
	  "COPY . .\n"
	  "RUN cargo install --path . --root /opt/app && ln -s \"$(ls /opt/app/bin/* | head -n 1)\" /usr/local/bin/app\n",
	  "[\"app\"]" },
	{ "generic", ".", "busybox:stable", "8000", "",
	  "COPY . .\n"
	  "# This serves the files. Put the project's own steps and command in its place.\n",
	  "[\"httpd\", \"-f\", \"-v\", \"-p\", \"8000\"]" },
};
/* clang-format on */

static bool has_manifest(int directory, const struct kind *kind)
{
	for (char *rest = text_make("%s", kind->manifests), *name; (name = strsep(&rest, " "));)
		if (faccessat(directory, name, F_OK, 0) == 0)
			return true;
	return false;
}

static const struct kind *choose(int directory, const char *named)
{
	for (const struct kind *kind = kinds; kind < kinds + COUNT(kinds); kind++)
		if (*named ? strcasecmp(named, kind->name) == 0 : has_manifest(directory, kind))
			return kind;
	return NULL;
}

/* By a draft, so that a full disk leaves no part of a file. */
static bool write_file(int directory, const char *name, const char *text, bool may_replace)
{
	const char *draft = text_make(".%s.%d", name, getpid());
	struct stat status;

	if (!may_replace && fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
		say("%s is there already, and is left as it was%s.", name,
		    streq(name, "Dockerfile") ? "; `force` replaces it" : "");
		return true;
	}
	if (file_create_text(directory, draft, O_EXCL, 0644, text) == 0 &&
	    renameat(directory, draft, directory, name) == 0) {
		say("Wrote %s.", name);
		return true;
	}
	say("Cannot write %s: %s", name, strerror(errno));
	unlinkat(directory, draft, 0);
	return false;
}

bool deploy_init(const struct tool_call *call)
{
	const char *context = deploy_path(call, call_text(call, "context"));
	AUTO_FD int directory = open(context, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (directory < 0)
		return say_failure("context: %s: %s", context, strerror(errno));

	const struct kind *kind = choose(directory, call_text(call, "lang"));

	if (!kind)
		return say_failure(
			"lang: \"%.64s\" is not one of pnpm, node, go, python, rust and generic.",
			call_text(call, "lang"));

	const char *dockerfile =
		text_make("ARG BASE_IMAGE=%s\nFROM ${BASE_IMAGE}\nWORKDIR /app\n%s"
			  "ENV PORT=%s\nEXPOSE %s\nCMD %s\n",
			  kind->image, kind->steps, kind->port, kind->port, kind->command);

	say("%s is a %s project. The image expects it to listen on 0.0.0.0:%s; check the CMD.",
	    context, kind->name, kind->port);
	return write_file(directory, "Dockerfile", dockerfile, call_number(call, "force")) &&
	       write_file(directory, ".dockerignore",
			  text_make(".git\n.env\n.env.*\n%s", kind->ignored), false) &&
	       (!call_number(call, "compose") ||
		write_file(directory, "compose.yaml",
			   text_make("services:\n  app:\n    build: .\n    ports: [\"%s:%s\"]\n",
				     kind->port, kind->port),
			   false));
}
