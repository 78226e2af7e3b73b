"""A request that has a credential added, by Cordon and by mitmproxy, to one nginx with TLS."""

import contextlib
import shutil
import subprocess

from bench import latency, targets
from bench.latency import CORDON, FLOOR, PEER, Contender
from bench.serving import serving
from rig.host import ROOT, wait_until
from rig.secured import certify, make_authority
from rig.sshd import accepts, free_port

VALUE = "the-value-of-the-credential"
NGINX = """daemon off; master_process off; pid pid; error_log stderr; events {{}}
http {{ access_log off; keepalive_requests 100000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server {{ listen 127.0.0.1:{port} ssl; ssl_certificate both; ssl_certificate_key both;
        ssl_protocols TLSv1.3;
        if ($http_authorization != "Bearer {value}") {{ return 401; }}
        location / {{ return 200 "welcome"; }} }} }}"""


@contextlib.contextmanager
def running(command, port, directory):
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: accepts(port))
            yield
        finally:
            process.terminate()


def contender(name, role, run_curl, port, count, is_kept):
    """curl times each request itself. The first also opens the connection, and is left out."""
    flags = [
        "-sS",
        "--noproxy",
        "",
        "-w",
        " %{time_total}\\n",
        f"https://127.0.0.1:{port}/[0-{count}]",
    ]
    flags += [] if is_kept else ["--no-sessionid", "-H", "Connection: close"]

    def sample():
        lines = [line.split() for line in run_curl(flags).splitlines()[1:]]
        assert [body for body, _ in lines] == ["welcome"] * count, lines
        return 1000 * sum(float(seconds) for _, seconds in lines) / count

    return Contender(name, role, run_curl and sample)


def curl_with(*options):
    return lambda flags: subprocess.check_output(["curl", *options, *flags], text=True)


@contextlib.contextmanager
def mitmproxy(directory, authority):
    if not (found := sorted(ROOT.glob("build/tools/mitmproxy-*/bin/mitmdump"))):
        yield None
        return
    port = free_port()
    command = [found[-1], "--quiet", "--listen-host=127.0.0.1", f"--listen-port={port}"]
    command += [f"--set=confdir={directory}", f"--set=ssl_verify_upstream_trusted_ca={authority}"]
    with running([*command, f"--modify-headers=/~q/Authorization/Bearer {VALUE}"], port, directory):
        roots = directory / "mitmproxy-ca-cert.pem"
        yield curl_with("--proxy", f"127.0.0.1:{port}", "--cacert", roots)


def measure(run):
    directory, port = run.new_directory(), free_port()
    authority = make_authority(run.new_directory())
    shutil.copy(certify(authority, "both", "IP:127.0.0.1"), directory)
    (directory / "nginx.conf").write_text(NGINX.format(port=port, value=VALUE))
    # nginx takes its own folder for another account.
    (key := run.new_directory() / "key").write_text(VALUE)
    key.chmod(0o600)
    hosts = [f"127.0.0.1:{port}"]
    profile = {"backend": "local", "egress": hosts, "egress_ca": str(authority)}
    profile["credentials"] = {"KEY": {"from_file": str(key), "hosts": hosts}}
    nginx = [shutil.which("nginx"), "-p", directory, "-c", directory / "nginx.conf", "-e", "stderr"]
    with (
        running(nginx, port, directory),
        mitmproxy(directory, authority) as by_peer,
        serving(run, profile) as server,
    ):
        sandbox = server.create()
        # The others trust one root too, and reading all of the system's would be most of the time.
        sandbox.put("none.pem", b"").ok()

        def by_cordon(flags):
            return sandbox.out(argv=["curl", *flags], env={"CURL_CA_BUNDLE": "none.pem"})

        direct = curl_with("--cacert", authority, "-H", f"Authorization: Bearer {VALUE}")
        ways = [
            ("mitmproxy", PEER, by_peer),
            ("Cordon", CORDON, by_cordon),
            ("direct", FLOOR, direct),
        ]
        for title, count, is_kept in (
            ("on an open connection", 100, True),
            ("on a new one", 10, False),
        ):
            contenders = [contender(*way, port, count, is_kept) for way in ways]
            latency.interleave(contenders, run.size(15, brief=5))
            latency.show(f"A request with a credential, {title}", contenders[not by_peer :])
            if by_peer:
                targets.at_least("speed beside mitmproxy", latency.ratio(*contenders[:2]), 3)
