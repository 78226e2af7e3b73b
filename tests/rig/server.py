"""A real `cordon serve`, and a client of its API."""

import hashlib
import http.client
import json
import os
import re
import signal
import socket
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from rig.host import (
    BIN,
    IS_ROOT,
    SLOWNESS,
    children,
    cordon,
    descendants,
    environment,
    installing,
    is_alive,
    proc_text,
    status_of,
    wait_until,
)


def wait_until_idle(pids):
    wait_until(lambda: not any(status_of(pid).get("State", "S")[0] in "RD" for pid in pids))


def hashed(key):
    return "sha256:" + hashlib.sha256(key.encode()).hexdigest()


def tenants(**settings):
    """A policy's tenants, each with its name for its key."""
    return {"tenants": {name: {"keys": [hashed(name)], **more} for name, more in settings.items()}}


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, path, **options):
        super().__init__("localhost", **options)
        self.path = path

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self.path)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def ok(self):
        assert self.status < 300, self.body
        return self.json if self.status != 204 else None

    def refused(self, status, *words):
        """Asserts the status, and that the message has each of the words."""
        assert self.status == status, self.body
        for word in words:
            assert word in self.json["error"]["message"], self.body


class Stream:
    """Server-sent events, as (name, data)."""

    def __init__(self, connection):
        self.socket = connection.sock
        self.response = connection.getresponse()
        assert self.response.status == 200, self.response.read()

    def __iter__(self):
        return self

    def __next__(self):
        event, data, _ = (self.response.readline() for _ in range(3))
        if not event:
            raise StopIteration
        return event.decode().removeprefix("event: ").strip(), json.loads(data[len("data: ") :])

    def until(self, wanted):
        return next(data for name, data in self if name == wanted)

    def close(self):
        self.response.close()
        self.socket.close()


class Client:
    def __init__(self, url, key=None, ca=None):
        self.url, self.key, self.ca = url, key, ca
        self.patience = 120 * SLOWNESS

    def connect(self):
        if self.url.startswith("unix:"):
            return UnixConnection(self.url.removeprefix("unix:"), timeout=self.patience)
        if self.url.startswith("https:"):
            context = ssl.create_default_context(cafile=self.ca)
            host = self.url.removeprefix("https://")
            return http.client.HTTPSConnection(host, timeout=self.patience, context=context)
        return http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=self.patience)

    def send(self, method, path, body=None, headers=None):
        """Returns the connection, with the reply unread."""
        connection = self.connect()
        key = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        payload = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, payload, key | (headers or {}))
        return connection

    def request(self, method, path, body=None, headers=None):
        connection = self.send(method, path, body, headers)
        response = connection.getresponse()
        reply = Reply(response.status, response.headers, response.read())
        connection.close()
        return reply

    def run(self, command=None, **fields):
        return self.request("POST", "/v1/run", {"command": command, **fields})

    def create(self, **fields):
        return Sandbox(self, self.request("POST", "/v1/sandboxes", fields).ok()["id"])

    def sandboxes(self):
        return self.request("GET", "/v1/sandboxes").ok()["sandboxes"]

    def snapshots(self):
        return self.request("GET", "/v1/snapshots").ok()["snapshots"]

    def quota(self, name):
        return self.request("GET", "/v1/status").ok()["tenants"][0]["quotas"][name]

    def metric(self, name):
        text = self.request("GET", "/metrics").body.decode()
        return float(re.search(rf"^cordon_{name} (\S+)$", text, re.MULTILINE)[1])

    def wait_for(self, name, value, seconds=60):
        wait_until(lambda: self.metric(name) == value, seconds)

    @property
    def variables(self):
        return {
            "CORDON_URL": self.url,
            "CORDON_KEY": self.key or "",
            "CORDON_CA": str(self.ca or ""),
        }

    def cordon(self, *args, **options):
        return cordon(*args, env=self.variables, **options)


class Sandbox:
    def __init__(self, client, sandbox_id):
        self.client, self.id = client, sandbox_id
        self.path = f"/v1/sandboxes/{sandbox_id}"

    def request(self, method, below="", body=None):
        return self.client.request(method, self.path + below, body)

    def exec(self, command=None, **fields):
        return self.request("POST", "/exec", {"command": command, **fields}).ok()

    def out(self, command=None, **fields):
        """The output of a job that must succeed."""
        result = self.exec(command, **fields)
        assert (result["status"], result["exit_code"]) == ("exited", 0), result
        return result["stdout"]

    def python(self, source, **fields):
        return self.exec(argv=["python3", "-c", source], **fields)

    def stream(self, command=None, **fields):
        body = {"command": command, "stream": True, **fields}
        return Stream(self.client.send("POST", self.path + "/exec", body))

    def code(self, source, **fields):
        return self.request("POST", "/code", {"source": source, **fields}).ok()

    def put(self, path, content, route="files"):
        return self.request("PUT", f"/{route}?path={quote(path)}", content)

    def get(self, path, route="files"):
        return self.request("GET", f"/{route}?path={quote(path)}")

    def snapshot(self, name=None):
        return self.request("POST", "/snapshots", {"name": name}).ok()

    def fork(self, **fields):
        forks = self.request("POST", "/fork", fields).ok()["sandboxes"]
        return [Sandbox(self.client, each["id"]) for each in forks]

    def remove(self):
        self.request("DELETE").ok()

    def commands(self):
        """The names of the runner's descendants, zombies too, but for the job that looks."""
        script = 'echo $$ $PPID; for p in /proc/[0-9]*; do read s < $p/stat && echo "$s"; done; :'
        first, *lines = self.out(script, timeout_ms=60_000).splitlines()
        looker, runner = first.split()
        found = [re.match(r"(\d+) \((.*)\) \S (\d+)", line).groups() for line in lines]
        parents = {pid: parent for pid, _, parent in found}

        def is_below(pid):
            return pid in parents and (parents[pid] == runner or is_below(parents[pid]))

        return [name for pid, name, _ in found if pid != looker and is_below(pid)]


class Server(Client):
    def __init__(self, directory, policy=None, flags=(), env=None, bin_dir=BIN, **options):
        self.directory, self.log_path = directory, directory / "log"
        self.policy_path, self.bin_dir = directory / "policy.yaml", bin_dir
        if policy is not None:
            self.write_policy(policy)
            flags = ["--policy", self.policy_path, *flags]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*installing(env), bin_dir / "cordon", "serve", *flags],
                env=environment(**(env or {})),
                stdin=subprocess.DEVNULL,
                stderr=log,
                **options,
            )
        wait_until(lambda: "listening on" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        super().__init__(re.search(r"listening on (\S+)", self.log)[1])
        self.may_restart = False

    @property
    def log(self):
        """A thread of the monitor copies each line, and may lag behind an answer."""
        pid = self.process.pid
        threads = {int(each.name) for each in Path(f"/proc/{pid}/task").glob("*")} - {pid}
        wait_until_idle(threads)
        return self.log_path.read_text()

    @property
    def id(self):
        """As it stands on what the server makes."""
        seed, path = (self.state_dir / "server-id").read_bytes(), bytes(self.state_dir.resolve())
        return hashlib.blake2b(path, key=seed[:16], digest_size=32).hexdigest()[:16]

    def child(self, role):
        """The latest, since one that has been replaced may still be leaving."""
        return wait_until(lambda: children(self.process.pid, f"cordon-{role}"[:15]))[-1]

    supervisor = property(lambda self: self.child("supervisor"))
    core = property(lambda self: self.child("core"))
    store = property(lambda self: self.child("store"))

    @property
    def services(self):
        """The processes that a server with a state_dir always has."""
        others = {role: self.child(role) for role in ["core", "store", "supervisor"]}
        return {"monitor": self.process.pid} | others

    def limit_file_size(self, size):
        """Of what the store writes. Only its own user is sure to be allowed."""
        owner = os.stat(f"/proc/{self.store}/task")
        account = {"user": owner.st_uid, "group": owner.st_gid} if IS_ROOT else {}
        subprocess.run(
            ["prlimit", f"--pid={self.store}", f"--fsize={size}:"], check=True, **account
        )

    def is_at_rest(self):
        """Whether it has no process but those."""
        return {self.process.pid, *descendants(self.process.pid)} == {*self.services.values()}

    def replace(self, role):
        """Kills it, or for "restart" asks for one. Returns when requests are served again."""
        self.may_restart = True
        if role == "restart":
            done = self.cordon("restart")
            assert (done.returncode, done.stderr) == (0, "")
            return
        supervisor = self.supervisor
        os.kill(self.child(role), signal.SIGKILL)
        wait_until(lambda: role == "proxy" or not is_alive(supervisor))

    def with_key(self, key):
        return Client(self.url, key, self.ca)

    def write_policy(self, policy):
        self.state_dir = Path(policy.get("state_dir", self.directory / "state"))
        defaults = {"version": 1, "listen": ["127.0.0.1:0"], "state_dir": str(self.state_dir)}
        self.policy_path.write_text(json.dumps(defaults | policy))
        if "egress_proxy" in policy:
            self.policy_path.chmod(0o600)

    def reload(self, policy=None):
        """Returns what the server says of it."""
        if policy is not None:
            self.write_policy(policy)
        before = len(self.log)
        self.process.send_signal(signal.SIGHUP)
        return wait_until(lambda: re.search("reloaded.*|.*old one stays.*", self.log[before:]))[0]

    def await_store(self):
        """Until it has written all that the core has for it."""
        pid = self.process.pid
        family = proc_text(pid, f"task/{pid}/children").split()
        for name in "cordon-core\n", "cordon-store\n", "cordon-core\n":
            wait_until_idle([each for each in family if proc_text(each, "comm") == name])

    @property
    def audit_path(self):
        """An answer does not wait for the lines that tell of it, so this does."""
        self.await_store()
        return self.state_dir / "audit.jsonl"

    def audit(self, *events):
        lines = [json.loads(line) for line in self.audit_path.read_text().splitlines()]
        return [line for line in lines if not events or line["event"] in events]

    def stop(self):
        """Also fails on anything that went wrong unseen."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
            assert self.process.wait(60 * SLOWNESS) == 0, self.log
        else:
            assert self.process.returncode in (0, -9), self.log
        assert "Sanitizer" not in self.log and "runtime error" not in self.log, self.log
        assert "would not outlast" not in self.log, self.log
        assert self.may_restart or "restarting" not in self.log, self.log
