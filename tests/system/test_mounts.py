"""What a job can do to the host by way of a mount."""

import contextlib
import os
import shutil
import socket
import stat
import subprocess

import pytest

from rig.host import IS_ROOT, MIB, cordon, wait_until
from rig.proxy import engine_proxy

OWNER = 32201 if IS_ROOT else os.geteuid()
USER = {"user": f"{OWNER}:{OWNER if IS_ROOT else os.getegid()}"}
AS_OWNER = {"user": OWNER, "group": OWNER, "extra_groups": []} if IS_ROOT else {}
GIT = "git -c user.name=a -c user.email=a@b -c protocol.file.allow=always"


def on_host(project, script):
    """As the project's owner would run it."""
    env = {"PATH": os.environ["PATH"], "HOME": "/nonexistent"}
    subprocess.run(["sh", "-ec", script], cwd=project, env=env, check=True, **AS_OWNER)


@pytest.fixture
def project(folder):
    path = folder / "project"
    path.mkdir()
    os.chown(path, OWNER, -1)
    return path


@pytest.fixture
def enter(own, serve, project):
    """Makes a sandbox that has the project writable, and any more of it by name."""

    def start(*names):
        mounts = [
            {"host": str(project / name), "path": os.path.normpath(f"/p/{name}"), "writable": True}
            for name in [".", *names]
        ]
        return serve(own.policy(mounts=mounts, cwd="/p", **USER)).create()

    return start


def writable(sandbox, *paths):
    attempt = '(mkdir -p "$(dirname "$p")" && : >> "$p") 2> /dev/null && echo "$p"'
    return sandbox.out(f"for p in {' '.join(paths)}; do {attempt}; done; :").split()


def test_a_job_cannot_tell_git_to_run_a_program(enter, project):
    on_host(project, "git init -q; rm -r .git/hooks")
    before = {path.name for path in project.glob(".git/*")}
    sandbox = enter()
    named = ["hooks/pre-commit", "config", "config.worktree", "commondir"]
    assert writable(sandbox, *(f".git/{name}" for name in named), "file") == ["file"]
    for attack in [
        "git config core.fsmonitor 'touch ran'",
        "mv .git aside",
        "mv .git/hooks .git/aside",
        "rm .git/commondir",
        "echo > new && mv new .git/config",
        "ln .git/config link",
    ]:
        assert sandbox.exec(attack)["exit_code"] != 0, attack

    sandbox.out(f"git add file && {GIT} commit -qm inside && git checkout -qb other")
    on_host(project, f"git status -s; {GIT} commit -qm outside --allow-empty")
    assert sandbox.out("git log --format=%s") == "outside\ninside\n"
    sandbox.request("DELETE").ok()
    made = {"COMMIT_EDITMSG", "hooks", "index", "logs"}
    assert {path.name for path in project.glob(".git/*")} == before | made


def test_nor_through_what_its_configuration_names(enter, project):
    on_host(
        project,
        f"""git init -q lib; {GIT} -C lib commit -qm first --allow-empty
        git init -q; {GIT} submodule -q add ./lib deep/down/below/module; {GIT} commit -qm first
        git worktree add -q tree; git init -q --bare remotes/bare.git
        mkdir scripts; touch scripts/check; ln -s ../../scripts/check .git/hooks/pre-push
        git config core.hooksPath .githooks; git config include.path ../.gitconfig
        """,
    )
    sandbox = enter()
    assert writable(
        sandbox,
        *["lib/.git/config", "lib/.git/hooks/pre-commit", "remotes/bare.git/hooks/update"],
        *["deep/down/below/module/.git", ".git/modules/deep/down/below/module/config"],
        *["tree/.git", ".git/worktrees/tree/commondir", ".git/worktrees/tree/config.worktree"],
        *[".githooks/pre-commit", "tree/.githooks/pre-commit", ".gitconfig", "scripts/check"],
        "scripts/other",
    ) == ["scripts/other"]
    assert sandbox.exec("mv lib aside")["exit_code"] != 0
    for top in [".", "lib", "deep/down/below/module"]:
        sandbox.out(f"touch new && git add new && {GIT} commit -qm inside", cwd=f"/p/{top}")


def test_nor_through_a_command_or_husky(enter, project):
    on_host(
        project,
        """git init -q; mkdir -p .husky/_ tools; touch tools/clean.py show notes
        git config core.hooksPath .husky/_; git config filter.a.clean 'python3 "tools/clean.py" %f'
        git config diff.a.textConv './show;'; git config commit.template notes
        """,
    )
    paths = [".husky/_/pre-commit", ".husky/pre-commit", "tools/clean.py", "show", "notes"]
    assert writable(enter(), *paths) == ["notes"]


def test_nor_through_the_users_settings_or_the_repository_around_it(bin_copy, project):
    on_host(
        project,
        """git init -q outer; mkdir outer/web; git -C outer config core.hooksPath web/hooks
        git init -q outer/web/a; git init -q outer/web/b
        git -C outer/web/b config core.hooksPath '~/outer/web/mine'
        git config -f .gitconfig include.path more; git config -f more core.hooksPath .githooks
        """,
    )
    script = "for d in hooks a/.githooks mine other; do mkdir -p $d/x && echo $d; done"
    flags = ["run", "--mount=.:rw", "sh", "-c", script]
    env = {"HOME": str(project)}
    done = cordon(*flags, bin_dir=bin_copy, cwd=project / "outer/web", env=env, **AS_OWNER)
    assert done.stdout == "other\n", done.stderr


@pytest.mark.parametrize("name", ["config", "commondir"])
def test_a_file_of_gits_that_is_too_large_to_read_refuses_the_sandbox(local, serve, project, name):
    on_host(project, "git init -q; echo . > .git/commondir")
    mounts = [{"host": str(project), "path": "/p", "writable": True}]
    server = serve(local.policy(mounts=mounts, **USER))
    with (project / ".git" / name).open("a") as file:
        print("\n" * (MIB - file.tell()), end="", file=file, flush=True)
        server.run("true").ok()
        print(file=file)
    server.run("true").refused(503, f".git/{name}", "1 MiB")


def test_neither_a_large_tool_nor_a_nul_ends_the_reading_of_a_config(local, serve, project):
    (project / "tool").write_bytes(b"\x7fELF" + bytes(MIB))
    on_host(
        project,
        f"""git init -q; git config difftool.a.path {project}/tool
        printf '# \\0\\n[core]\\nhooksPath = mine\\n' >> .git/config
        test "$(git config core.hooksPath)" = mine
        """,
    )
    mounts = [{"host": str(project), "path": "/p", "writable": True}]
    sandbox = serve(local.policy(mounts=mounts, cwd="/p", **USER)).create()
    assert writable(sandbox, "tool", "mine/pre-commit", "file") == ["file"]


def test_cordons_own_programs_are_read_only(bin_copy, project):
    shutil.copytree(bin_copy, project / "bin")
    shutil.chown(project / "bin", OWNER)
    flags = ["run", "--mount=.:rw", "sh", "-c", "touch file && echo wrote; rm bin/cordon-launch-vm"]
    done = cordon(*flags, bin_dir=project / "bin", cwd=project, **AS_OWNER)
    assert done.stdout == "wrote\n" and "Read-only" in done.stderr


def test_libgit2_still_opens_a_guarded_repository(local, serve, project):
    on_host(project, "git init -q")
    mounts = [{"host": str(project), "path": "/p", "writable": True}]
    sandbox = serve(local.policy(mounts=mounts, cwd="/p", **USER)).create()
    opened = "import pygit2; print(pygit2.Repository('.').workdir)"
    assert sandbox.exec(argv=["/usr/bin/python3", "-c", opened])["stdout"] == "/p/\n"


def test_what_is_mounted_by_its_own_name_is_writable(enter, project):
    on_host(project, "git init -q")
    paths = [".git/hooks/pre-commit", ".git/config"]
    assert writable(enter(".git/hooks"), *paths) == paths[:1]
    enter(".git").out("git config a.b c && touch .git/hooks/post-commit")


def test_a_configuration_that_the_host_replaces_is_not_left_open(enter, project):
    on_host(project, "git init -q")
    sandbox = enter()
    on_host(project, "git config a.b c")
    sandbox.request("POST", "/exec", {"command": "echo planted >> .git/config"})
    assert "planted" not in (project / ".git/config").read_text()
    wait_until(lambda: sandbox.request("GET").status == 404)
    sandbox.request("GET").refused(404, ".git/config")


def test_one_sandboxs_end_leaves_anothers_guard(local, serve, project):
    on_host(project, "git init -q")
    mounts = [{"host": str(project), "path": "/p", "writable": True}]
    server = serve(local.policy(mounts=mounts, cwd="/p", **USER))
    first, second = server.create(), server.create()
    first.request("DELETE").ok()
    assert writable(second, ".git/commondir") == []
    second.request("DELETE").ok()
    assert not (project / ".git/commondir").exists()


def test_hooks_that_are_a_link_cannot_be_guarded(local, project):
    on_host(project, "git init -q; mv .git/hooks .; ln -s ../hooks .git/hooks")
    flag = f"--mount={project}:rw"
    assert ".git/hooks is a symbolic link" in local.run(flag, "true").stderr
    assert local.run(flag, f"--mount={project}/.git:rw", "true").returncode == 0


SET_ID = """
import contextlib, os, shutil, stat
def attempt(action):
    with contextlib.suppress(OSError):
        action()
for name in "ab":
    shutil.copy("/usr/bin/id", name)
attempt(lambda: os.chmod("a", 0o6755))
attempt(lambda: os.fchmod(os.open("b", os.O_RDONLY), 0o2755))
attempt(lambda: os.open("c", os.O_CREAT, 0o4755))
attempt(lambda: os.mknod("d", stat.S_IFREG | 0o4755))
attempt(lambda: os.link(f"/proc/self/fd/{os.open('.', os.O_TMPFILE | os.O_RDWR, 0o4755)}", "e",
                        src_dir_fd=os.open("/", 0), follow_symlinks=True))
"""


def test_no_setuid_or_setgid_program_is_left(enter, project):
    sandbox = enter()
    assert sandbox.python(SET_ID)["exit_code"] == 0
    sandbox.exec("cp a x; chmod 6755 x; install -m 4755 a y; cp a /tmp/z; chmod u+s /tmp/z")
    sandbox.out("mv /tmp/z z; chmod 750 a")
    modes = {path.name: path.stat().st_mode for path in project.iterdir()}
    assert set("abxz") <= set(modes) and modes["a"] == stat.S_IFREG | 0o750
    assert [name for name, mode in modes.items() if mode & (stat.S_ISUID | stat.S_ISGID)] == []


def test_a_directory_can_still_be_setgid(local, project):
    script = "mkdir d && chmod g+s d && mkdir d/e && chmod -R g+w d && cp -a d f"
    assert local.run(f"--mount={project}:rw", "sh", "-c", script, cwd=project).returncode == 0
    assert (project / "f/e").stat().st_mode & 0o7777 == 0o2775


USE = """
import os, socket, sys
def connect(path):
    socket.socket(socket.AF_UNIX).connect(path)
def write(path):
    os.write(os.open(path, os.O_WRONLY | os.O_NONBLOCK), b"x")
for path in sys.argv[1:]:
    try:
        (write if path.endswith("fifo") else connect)(path)
        print(path)
    except OSError:
        pass
"""


@contextlib.contextmanager
def listening(directory):
    os.mkfifo(directory / "fifo")
    with socket.socket(socket.AF_UNIX) as server, open(directory / "fifo", "r+b", buffering=0):
        server.bind(str(directory / "socket"))
        server.listen()
        for name in ["fifo", "socket"]:
            (directory / name).chmod(0o666)
        yield


@pytest.mark.parametrize("top", ["/data", "/tmp/data", "/workspace/data"])
def test_a_socket_or_a_fifo_is_open_only_if_it_is_the_mount(own, serve, project, top):
    (project / "deep").mkdir()
    itself = {f"/own/{name}": project.parent / name for name in ["socket", "fifo"]}
    mounts = [{"host": str(host), "path": path} for path, host in ({top: project} | itself).items()]
    with listening(project / "deep"), listening(project.parent):
        sandbox = serve(own.policy(mounts=mounts)).create()
        paths = [f"{top}/deep/socket", f"{top}/deep/fifo", *itself]
        assert sandbox.out(argv=["python3", "-c", USE, *paths]).split() == list(itself)
    own_use = "import socket as s; a = s.socket(1); a.bind('/tmp/s'); a.listen()"
    sandbox.out(argv=["python3", "-c", f"{own_use}; s.socket(1).connect('/tmp/s')"])


@pytest.mark.parametrize("moment", ["/images/", "/start"])
def test_a_source_that_is_swapped_for_a_link_is_not_mounted(docker, serve, folder, moment):
    source, secret = folder / "source", folder / "secret"
    source.mkdir()
    secret.mkdir()
    (secret / "key").touch()

    def swap(line):
        if moment in line and not source.is_symlink():
            source.rename(folder / "aside")
            source.symlink_to(secret)

    with engine_proxy(folder / "engine", docker.engine) as proxy:
        mounts = [{"host": str(source), "path": "/data"}]
        server = serve(docker.policy(socket=proxy.server_address, mounts=mounts))
        assert server.run("ls /data").ok()["stdout"] == ""
        proxy.on_request = swap
        server.run("ls /data").refused(503, "replaced")


def test_a_sandbox_has_at_most_256_terminals(sandbox):
    source = "import os\nfor n in range(1, 301):\n    os.openpty(); print(n)"
    assert sandbox.python(source)["stdout"].split()[-1] == "256"
