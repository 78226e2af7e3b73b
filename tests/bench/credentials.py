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

# It times itself, less its first request. curl would spend 8 ms on each connection's set-up.
CLIENT = r"""
import os, socket, ssl, sys, time
port, count, is_kept = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "kept"
proxy, context = os.environ.get("https_proxy"), ssl.create_default_context()
request = f"GET / HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n"
request += f"Authorization: Bearer {os.environ.get('KEY')}\r\n\r\n"
for number in range(count + 1):
    if number == 1:
        start = time.perf_counter()
    if number == 0 or not is_kept:
        plain = socket.create_connection(("127.0.0.1", proxy.split(":")[2] if proxy else port))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if proxy:
            plain.sendall(f"CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n".encode())
            assert b" 200 " in plain.recv(4096)
        connection = context.wrap_socket(plain, server_hostname="127.0.0.1")
    connection.sendall(request.encode())
    reply = connection.recv(4096)
    assert reply.startswith(b"HTTP/1.1 200 "), reply
    while not reply.endswith(b"welcome"):
        reply += connection.recv(4096) or sys.exit("it hung up")
print((time.perf_counter() - start) * 1000 / count)
"""


@contextlib.contextmanager
def running(command, port, directory):
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: accepts(port))
            yield
        finally:
            process.terminate()


def contender(name, role, run_client, port, count, is_kept):
    arguments = ["python3", "-c", CLIENT, str(port), str(count), "kept" if is_kept else "new"]
    return Contender(name, role, run_client and (lambda: float(run_client(arguments))))


def on_host(**variables):
    return lambda command: subprocess.check_output(command, env={"PATH": "/usr/bin"} | variables)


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
        yield on_host(https_proxy=f"http://127.0.0.1:{port}", SSL_CERT_FILE=roots)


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

        def by_cordon(command):
            return sandbox.out(argv=command)

        direct = on_host(SSL_CERT_FILE=authority, KEY=VALUE)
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
            # On a new connection, the handshakes alone take over a third of mitmproxy's time.
            if by_peer and is_kept:
                targets.at_least("speed beside mitmproxy", latency.ratio(*contenders[:2]), 3)
