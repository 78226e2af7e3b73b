"""Real work runs under the default profile."""

import hashlib
import random
import shutil

import pytest

from rig import images
from rig.host import MIB

HELLO = '#include <stdio.h>\nint main(void) { printf("%d\\n", 6 * 7); }\n'


@pytest.mark.parametrize("directory", ["/workspace", "/tmp"])
def test_a_c_program_is_compiled_and_run(sandbox, directory):
    sandbox.put(f"{directory}/hello.c", HELLO).ok()
    assert sandbox.out("gcc -O2 -o hello hello.c && ./hello", cwd=directory) == "42\n"


def test_python_has_threads_subprocesses_and_a_loopback(sandbox):
    sandbox.put(
        "work.py",
        """
import concurrent.futures, http.server, multiprocessing, subprocess, threading
import urllib.request

with multiprocessing.Pool(2) as pool:
    print(sum(pool.map(abs, [-1, -2])))
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(sum(pool.map(abs, [-3, -4])))
print(subprocess.check_output(["echo", "child"], text=True).strip())
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/work.py").status)
""",
    ).ok()
    assert sandbox.out("python3 work.py") == "3\n7\nchild\n200\n"


def test_the_user_and_the_host_have_names(backend, sandbox):
    source = """import getpass, socket
print(getpass.getuser(), *map(socket.gethostbyname, ["localhost", socket.gethostname()]))"""
    user = "root" if backend.has_writable_root else "sandbox"
    assert sandbox.python(source)["stdout"] == f"{user} 127.0.0.1 127.0.0.1\n"


def test_git_commits_and_clones(sandbox):
    script = """set -e
        git config --global user.name Test; git config --global user.email test@example.com
        git init -q a; cd a; echo one > file; git add file; git commit -qm first; git gc -q
        git clone -q --no-local . ../b; git -C ../b log --format=%s; cat ../b/file"""
    assert sandbox.out(script) == "first\none\n"


@pytest.mark.heavy
def test_a_100_mb_file_goes_in_and_out_unchanged(sandbox):
    content = random.Random(1).randbytes(100 * MIB)
    digest = hashlib.sha256(content).hexdigest()
    sandbox.put("big", content).ok()
    assert sandbox.out("sha256sum big").split()[0] == digest
    assert hashlib.sha256(sandbox.get("big").body).hexdigest() == digest


@pytest.mark.parametrize(
    ("program", "script"),
    [
        ("node", "node -e 'console.log(child_process.execSync(`echo 42`).toString().trim())'"),
        (
            "javac",
            "echo 'class A { public static void main(String[] a) { System.out.println(42); } }'"
            " > A.java && javac A.java && java A",
        ),
    ],
)
@pytest.mark.heavy
def test_other_runtimes_on_this_host_work_under_the_filter(local, program, script):
    if not shutil.which(program, path="/usr/local/bin:/usr/bin"):
        pytest.skip(f"this host has no {program}")
    done = local.run("sh", "-c", script)
    assert (done.stdout, done.returncode) == ("42\n", 0), done.stderr


def test_the_current_directory_and_home_are_writable(backend, sandbox):
    script = """echo a > here && mkdir -p ~/.local/bin && cp /bin/true ~/.local/bin/mine && mine
        pwd; echo $HOME; id -un"""
    home, user = ("/root", "root") if backend.has_writable_root else ("/home/cordon", "sandbox")
    assert sandbox.out(script) == f"/workspace\n{home}\n{user}\n"


def test_an_image_needs_no_shell_and_no_libc(docker, serve):
    with images.imported(docker.engine, images.only_probe) as image:
        server = serve(docker.policy())
        sandbox = server.create(image=image)
        sandbox.put("note", "text").ok()
        assert sandbox.out(argv=["/probe", "cat", "note"]) == "text"
        assert sandbox.get("note").body == b"text"
        result = sandbox.exec("true")
        assert (result["status"], result["exit_code"]) == ("start_failed", 127)
        assert "sh is missing" in result["message"]
        server.stop()
