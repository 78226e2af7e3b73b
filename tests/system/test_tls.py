"""TLS on the TCP listeners, against OpenSSL's client and libcurl."""

import contextlib
import os
import socket
import ssl
import subprocess

import pytest

from rig.host import MIB, cordon, wait_until
from rig.server import Client, tenants


def make_pair(folder, name, kind="ec"):
    pair = {"certificate": f"{folder}/{name}.crt", "key": f"{folder}/{name}.key"}
    curve = ["-pkeyopt", "ec_paramgen_curve:P-256"] if kind == "ec" else []
    command = ["openssl", "req", "-x509", "-newkey", kind, *curve, "-nodes", "-subj", f"/CN={name}"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-keyout", pair["key"], "-out", pair["certificate"]]
    subprocess.run(command, check=True, capture_output=True)
    return pair


@pytest.fixture
def policy(local, folder):
    listen = ["127.0.0.1:0", f"unix:{folder}/socket"]
    return local.policy() | tenants(a={}) | {"listen": listen, "tls": make_pair(folder, "one")}


@pytest.fixture
def secure(serve, policy):
    server = serve(policy)
    server.key, server.ca = "a", policy["tls"]["certificate"]
    assert server.url.startswith("https://")
    return server


def address_of(server):
    return "127.0.0.1", int(server.url.rpartition(":")[2])


def test_everything_works_over_tls(secure, folder):
    sandbox, content = secure.create(), os.urandom(8 * MIB)
    sandbox.put("big", content).ok()
    assert sandbox.get("big").body == content
    assert secure.cordon("exec", sandbox.id, "cat", input="piped").stdout == "piped"
    stream = sandbox.stream("exec tail -f /dev/null")
    wait_until(lambda: "tail" in sandbox.commands())
    stream.close()
    wait_until(lambda: "tail" not in sandbox.commands())
    assert len(Client(f"unix:{folder}/socket", "a").sandboxes()) == 1


def test_plain_text_and_unknown_certificates_get_nowhere(secure):
    with socket.create_connection(address_of(secure)) as plain:
        plain.sendall(b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n")
        with contextlib.suppress(ConnectionResetError):
            assert b"HTTP" not in plain.recv(100)
    assert "CORDON_CA" in Client(secure.url, "a").cordon("ls").stderr
    assert "use https://" in Client(secure.url.replace("https", "http"), "a").cordon("ls").stderr
    assert "CORDON_CA: /absent" in Client(secure.url, "a", "/absent").cordon("ls").stderr
    assert secure.cordon("ls").returncode == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("version", ["TLSv1_1", "TLSv1_2", "TLSv1_3"])
def test_old_versions_are_refused(secure, version):
    context = ssl.create_default_context(cafile=secure.ca)
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion[version]
    with socket.create_connection(address_of(secure)) as plain:
        if version == "TLSv1_1":
            with pytest.raises((ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionResetError)):
                context.wrap_socket(plain, server_hostname="127.0.0.1")
        else:
            with context.wrap_socket(plain, server_hostname="127.0.0.1") as wrapped:
                assert wrapped.version() == version.replace("_", ".")


def test_a_reload_renews_the_certificate_under_a_running_job(secure, policy, folder):
    sandbox = secure.create()
    stream = sandbox.stream("until [ -e go ]; do sleep 0.02; done")
    renewed = make_pair(folder, "two", "rsa:2048")
    mismatched = renewed | {"key": policy["tls"]["key"]}
    assert "do not match" in secure.reload(policy | {"tls": mismatched})
    sandbox.out("true")

    assert "reloaded" in secure.reload(policy | {"tls": renewed})
    wait_until(lambda: secure.cordon("ls").returncode != 0)
    secure.ca = renewed["certificate"]
    sandbox.out("touch go")
    assert stream.until("result")["exit_code"] == 0
    del policy["tls"]
    assert "whether there is `tls`" in secure.reload(policy)


def test_a_pair_that_cannot_be_used_stops_the_start(secure, policy):
    def complaints():
        runs = [
            cordon("serve", "--policy", secure.policy_path),
            cordon("policy", "check", secure.policy_path),
        ]
        assert [done.returncode for done in runs] == [125, 125]
        assert runs[0].stderr == runs[1].stderr
        return runs[0].stderr

    key = policy["tls"]["key"]
    os.chmod(key, 0o644)
    assert "any user can read" in complaints()
    os.chmod(key, 0o600)
    os.truncate(key, 40)
    assert "cannot be used" in complaints()
    os.unlink(key)
    assert "No such file" in complaints()


def test_an_expired_certificate_is_a_warning(secure, policy, folder):
    assert "expired" not in secure.log
    old = f"{folder}/old.crt"
    resign = ["-in", secure.ca, "-signkey", policy["tls"]["key"], "-days", "0", "-out", old]
    subprocess.run(["openssl", "x509", *resign], check=True, capture_output=True)
    renewed = policy | {"tls": policy["tls"] | {"certificate": old}}
    wait_until(lambda: "reloaded" in secure.reload(renewed) and "has expired" in secure.log)
