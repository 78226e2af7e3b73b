"""Programs that know of no proxy reach allowed hosts by name. Each host is the test's own."""

import contextlib
import subprocess

import pytest

from rig.host import IS_ROOT, ROOT, cordon, public_directory, wait_until
from rig.origin import Echo, files_in, serving
from rig.secured import with_test_resolver
from rig.skipping import unavailable
from rig.sshd import accepts, free_port, private_sshd

UNSET = "unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY no_proxy NO_PROXY NODE_USE_ENV_PROXY"
UNSET += " JAVA_TOOL_OPTIONS"

DIAL = """
import socket, sys
for host, port in (each.rsplit(":", 1) for each in sys.argv[1:]):
    try:
        with socket.create_connection((host, port)) as it:
            it.sendall(b"echo")
            print(it.recv(4).decode())
    except OSError as error:
        print(type(error).__name__)
"""


def dial(sandbox, *destinations, **fields):
    return sandbox.exec(argv=["python3", "-c", DIAL, *destinations], **fields)


@pytest.fixture
def echo():
    with serving("127.0.0.2", Echo) as server:
        yield server


@pytest.fixture
def start(serve, bin_copy):
    return lambda policy: serve(policy, bin_dir=with_test_resolver(bin_copy))


def test_an_allowed_name_is_reached_and_no_other(own, serve, echo, bin_copy):
    good = f"a.host2.test:{echo.port}"
    policy = own.policy(egress=[good, echo.address, f"b.host3.test:{echo.port}"])
    server = serve(policy, bin_dir=with_test_resolver(bin_copy))
    sandbox = server.create()
    done = dial(sandbox, good, f"A.Host2.test.:{echo.port}", "c.host2.test:80", "a.host2.test:81")
    assert done["stdout"].split() == ["echo", "echo", "gaierror", "ConnectionRefusedError"]
    assert "does not allow c.host2.test" in done["message"]
    # Its address is special, and is not listed.
    special = dial(sandbox, f"b.host3.test:{echo.port}")
    assert special["stdout"] == "ConnectionResetError\n" and "b.host3.test" in special["message"]
    assert [each["host"] for each in server.audit("lookup")] == [
        *["a.host2.test"] * 2,
        "b.host3.test",
    ]
    assert echo.connections == 2


def test_a_lookup_alone_leaves_the_host_in_none(local, start):
    server = start(local.policy(egress=["public", "none.invalid:22"]))
    sandbox = server.create()
    assert sandbox.out("getent hosts secret-data.example.com").startswith("127.128.")
    assert sandbox.out("getent hosts $(hostname) a.localhost | cut -d' ' -f1") == "127.0.0.1\n" * 2
    assert server.audit("lookup", "egress") == []
    failed = sandbox.exec(f"{UNSET}; curl -sS http://absent.test")
    assert "cannot reach absent.test:80" in failed["message"]


def test_refusals_are_audited_and_named(local, start):
    server = start(local.policy(egress=["a.host2.test"]))
    done = dial(server.create(), "b.test:80", "a.host2.test:22")
    assert "does not allow b.test, a.host2.test:22" in done["message"]
    wait_until(lambda: len(server.audit("egress")) == 2)
    listed = cordon("audit", "--egress", "--policy", server.policy_path).stdout
    assert '"b.test"  # REFUSED 1' in listed and '"a.host2.test:22"  # REFUSED 1' in listed


def test_any_port_of_a_range_is_reached_beside_the_sandboxs_own_server(local, start, echo):
    sandbox = start(local.policy(egress=["*.test:*", "127.0.0.2:*"])).create()
    there, here = f"host2.test:{echo.port}", f"localhost:{echo.port}"
    assert dial(sandbox, there)["stdout"] == "echo\n"
    own = f"import socket; it = socket.create_server(('', {echo.port}))\n"
    own += "while True: it.accept()[0].sendall(b'mine')"
    sandbox.exec(argv=["python3", "-c", own], background=True)
    wait_until(lambda: dial(sandbox, there, here)["stdout"] == "echo\nmine\n")
    many = [f"n{number}.host2.test:{echo.port}" for number in range(140)]
    assert dial(sandbox, *many, many[0])["stdout"] == "echo\n" * 141


def test_its_own_rules_and_a_reload_apply(local, start, echo):
    a, b = (f"{name}.host2.test:{echo.port}" for name in "ab")
    server = start(local.policy(egress=[a, b, echo.address]))
    sandbox, narrow = server.create(), server.create(egress=[a, echo.address])
    assert dial(narrow, a, b)["stdout"] == "echo\ngaierror\n"
    assert dial(server.create(egress=[]), a)["stdout"] == "gaierror\n"
    address = sandbox.out("getent hosts b.host2.test").split()[0]
    server.reload(local.policy(egress=[a, echo.address]))
    done = dial(sandbox, f"{address}:{echo.port}", b, a)
    assert done["stdout"].split() == ["ConnectionResetError", "gaierror", "echo"]


@pytest.mark.root
def test_another_user_of_a_writable_root_reaches_it_too(
    local_writable, serve, folder, echo, bin_copy
):
    local_writable.furnish(folder)
    good = f"host2.test:{echo.port}"
    policy = local_writable.policy(egress=[good, echo.address])
    server = serve(policy, directory=folder, bin_dir=with_test_resolver(bin_copy))
    assert dial(server.create(), good, user="1000")["stdout"] == "echo\n"


GO = """package main
import ("io"; "net/http"; "os")
func main() {
    reply, err := http.Get(os.Getenv("URL"))
    if err != nil { panic(err) }
    io.Copy(os.Stdout, reply.Body)
}"""
JAVA = """class A { public static void main(String[] a) throws Exception {
    new java.net.URL(System.getenv("URL")).openStream().transferTo(System.out); } }"""
CLIENTS = {
    "java": "java A.java",
    "node": "node -e 'fetch(process.env.URL).then(it => it.text()).then(console.log)'",
    "go": "test -e a || CGO_ENABLED=0 go build a.go; ldd a 2>&1 | grep -q 'not a dyn' && ./a",
}


def check_reaches_only(server, port, command, **fields):
    """Both names lead to the one server, and only the first is allowed."""
    sandbox = server.create(**fields)
    allowed, other = (
        sandbox.exec(f"{UNSET}; {command}", env={"HOST": host, "URL": f"http://{host}:{port}/word"})
        for host in ["a.host1.test", "b.host1.test"]
    )
    assert allowed["stdout"].strip() == "fetched", allowed
    assert other["exit_code"] and "does not allow b.host1.test" in other["message"], other


def allowing(local, port, **more):
    return local.policy(egress=[f"a.host1.test:{port}", f"127.0.0.1:{port}"], **more)


@pytest.mark.toolchains
@pytest.mark.parametrize("client", CLIENTS)
def test_real_programs_need_no_settings(local, start, folder, client):
    (folder / "word").write_text("fetched")
    with serving("127.0.0.1", files_in(folder)) as origin:
        server = start(allowing(local, origin.port, memory="1g", timeout="5m"))
        check_reaches_only(server, origin.port, CLIENTS[client], files={"A.java": JAVA, "a.go": GO})


@pytest.mark.toolchains
def test_git_over_ssh_needs_no_settings(local, start):
    with public_directory() as directory, private_sshd(directory) as sshd:
        sshd.run(
            "git init -q r; cd r; echo fetched > word; git add .;"
            "git -c user.name=t -c user.email=t@t commit -qm t"
        )
        port = sshd.config.read_text().split("Port ")[1].split()[0]
        files = {
            "~/.ssh/id_ed25519": (directory / "identity").read_text(),
            "~/.ssh/known_hosts": "* " + (directory / "keys/host.pub").read_text(),
        }
        command = f"chmod 600 ~/.ssh/*; git clone -q ssh://guest@$HOST:{port}/workspace/r $HOST"
        check_reaches_only(
            start(allowing(local, port)), port, f"{command} && cat $HOST/word", files=files
        )


@contextlib.contextmanager
def private_postgres(programs):
    port, as_user = free_port(), {"user": 65534, "group": 65534} if IS_ROOT else {}
    with public_directory() as home:
        home.chmod(0o777)
        data = ["-D", home / "data"]
        subprocess.run(
            [programs / "initdb", *data, "-U", "ann", "-N"],
            check=True,
            capture_output=True,
            cwd=home,
            **as_user,
        )
        flags = ["-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with subprocess.Popen(
            [programs / "postgres", *data, *flags], cwd=home, **as_user
        ) as process:
            try:
                ready = [programs / "pg_isready", "-qh", "127.0.0.1", "-p", str(port)]
                wait_until(lambda: accepts(port) and subprocess.call(ready) == 0)
                yield port
            finally:
                process.terminate()


@pytest.mark.toolchains
def test_psql_needs_no_settings(local, start):
    place = (ROOT / "build/tools/postgresql").resolve()
    if not (place / "installed").exists():
        unavailable("PostgreSQL is not in build/tools; ./dev test --all toolchains gets it")
    with private_postgres(place / "bin") as port:
        server = start(allowing(local, port, mounts=[{"host": str(place)}]))
        query = f"{place}/bin/psql -At -h $HOST -p {port} -U ann postgres -c \"select 'fetched'\""
        check_reaches_only(server, port, query)
