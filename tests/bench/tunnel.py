"""A published port, `cordon port --forward` and egress, each beside a direct connection."""

import contextlib
import secrets
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import latency
from bench.latency import CORDON, FLOOR, PEER, Contender
from bench.serving import serving
from rig.host import MIB, environment, wait_until
from rig.origin import free_ports, span

INSIDE = "/bench/traffic"
LOOPBACK = "127.0.0.1"
MESSAGE_SIZE = 64
LOCAL = {"backend": "local"}


@dataclass
class Route:
    name: str
    role: str
    # Runs the client with these arguments, and returns its output. None if it cannot be had.
    client: Callable[..., str] | None
    port: int = 0

    def contender(self, work, samples, size):
        """The client times itself, a turn's samples at once, so that its start is left out."""

        def times():
            while True:
                lines = self.client(work, str(self.port), str(samples), str(size)).split()
                assert len(lines) == samples, lines
                yield from map(float, lines)

        return Contender(self.name, self.role, self.client and times().__next__, samples)


def build_program(run):
    """Static, so that the same file runs on the host and in any sandbox."""
    program = run.new_directory() / "traffic"
    source = Path(__file__).with_name("traffic.c")
    subprocess.run(["cc", "-O2", "-static", "-o", program, source], check=True)
    return program


def on_host(*command):
    return lambda *arguments: subprocess.check_output([*command, *arguments], text=True, timeout=60)


@contextlib.contextmanager
def listening(*command, **options):
    """Gives the port that the command prints."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield int(process.stdout.readline().removeprefix(f"{LOOPBACK}:"))
        finally:
            process.kill()


@contextlib.contextmanager
def published_by_docker(run, program):
    """On a network of its own, since the tests' private engine has no default one."""
    engine, name = run.engine, f"cordon-bench-{secrets.token_hex(4)}"
    inside = 8000
    flags = [f"--name={name}", f"--network={name}", f"--publish={LOOPBACK}::{inside}"]
    flags += ["--detach", "--pull=never", f"--volume={program}:{INSIDE}:ro"]
    command = [run.busybox_image, INSIDE, "serve", "0.0.0.0", str(inside)]
    try:
        has_network = engine.docker("network", "create", name, check=False)
        if has_network and engine.docker("run", *flags, *command, check=False):
            wait_until(lambda: engine.docker("logs", name))
            port = int(engine.docker("port", name, str(inside)).removeprefix(f"{LOOPBACK}:"))
            yield Route("docker run -p", PEER, on_host(*engine.beside, program), port)
        else:
            yield Route("docker run -p", PEER, None)
    finally:
        engine.docker("rm", "--force", name, check=False)
        engine.docker("network", "rm", name, check=False)


@contextlib.contextmanager
def routes_of(run, backend, profile, program, origin):
    """Through one sandbox: its published port, its forwarded port, and its way out to `origin`."""
    profile = profile | {
        "mounts": [{"host": str(program.parent), "path": str(Path(INSIDE).parent)}],
        "ports": span(free_ports(2)),
        "egress": [f"{LOOPBACK}:{origin}"],
    }
    with serving(run, profile) as server:
        sandbox = server.create()
        job = sandbox.exec(argv=[INSIDE, "serve", LOOPBACK, "0"], background=True)["id"]
        port = int(wait_until(lambda: sandbox.request("GET", f"/jobs/{job}/output").ok()["stdout"]))
        published = sandbox.request("POST", "/ports", {"port": port}).ok()["host_port"]
        forward = [run.bin_dir / "cordon", "port", "--forward", sandbox.id, str(port)]

        def by_proxy(*arguments):
            return sandbox.out(argv=[INSIDE, *arguments, "proxy"])

        with listening(*forward, env=environment(**server.variables)) as forwarded:
            yield (
                Route(f"published port, {backend}", CORDON, on_host(program), published),
                Route(f"--forward, {backend}", CORDON, on_host(program), forwarded),
                Route(f"egress, {backend}", CORDON, by_proxy, origin),
            )


def compare(title, contenders, rounds, figure):
    """The first contender is the direct connection."""
    latency.interleave(contenders, rounds)
    print(f"\n{title}")
    for each in contenders:
        if each.times:
            ratio = each.p50 / contenders[0].p50
            print(f"{latency.columns(each, digits=3)}{figure(each)} {ratio:6.1f} times as long")
        else:
            print(f"  {each.name:<34}not measured: it does not work here")


def compare_latency(run, title, routes, work, samples):
    contenders = [route.contender(work, samples, MESSAGE_SIZE) for route in routes]

    def added(each):
        return f"{(each.p50 - contenders[0].p50) * 1000:+8.0f} µs"

    compare(title, contenders, run.size(8, brief=1), added)


def compare_throughput(run, title, routes, work):
    size = run.size(128, brief=8) * MIB
    contenders = [route.contender(work, 1, size) for route in routes]

    def rate(each):
        return f"{size / each.p50 / 1000:8.0f} MB/s"

    compare(f"{size // MIB} MiB {title}", contenders, run.size(5, brief=1), rate)


def measure(run):
    program = build_program(run)
    with contextlib.ExitStack() as stack:
        origin = stack.enter_context(listening(program, "serve", LOOPBACK, "0"))
        routes = [Route("direct, on the host's loopback", FLOOR, on_host(program), origin)]
        routes.append(stack.enter_context(published_by_docker(run, program)))
        by_backend = [
            stack.enter_context(routes_of(run, backend, profile, program, origin))
            for backend, profile in [("docker", run.docker_profile()), ("local", LOCAL)]
        ]
        routes += [route for alike in zip(*by_backend, strict=True) for route in alike]
        compare_latency(run, "A round trip on an open connection", routes, "exchange", 250)
        compare_latency(run, "A new connection, and one round trip", routes, "connect", 50)
        compare_throughput(run, "from the client to the server", routes, "send")
        compare_throughput(run, "from the server to the client", routes, "receive")
