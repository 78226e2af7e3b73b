"""Keeps one context's Jupyter kernel in the sandbox, and runs its cells in turn.

cell.c starts it and brings it each cell. common/wire/cells.h describes what it writes. It has no
more rights than a job, and needs Python 3.9.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import select
import signal
import socket
import struct
import sys
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jupyter_client.manager import KernelManager

LISTENER = 3
RECORD_MAX = 16 << 20
ERROR_MAX = 64 << 10
REQUEST_MAX = 64 << 10
START_S = 120
INTERRUPT_S = 5
CHECK_MS = 100
COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
LOST = "this is a new kernel, and the last one's variables are gone: "

# For Python. Both hide what they do from the cell's own variables.
SET_ENV = """(lambda os, new: (
    setattr(os, "_cordon_env", {{name: os.environ.get(name) for name in new}}),
    os.environ.update(new),
))(__import__("os"), {!r})"""
RESET_ENV = """(lambda os: [
    os.environ.pop(name, None) if old is None else os.environ.update({name: old})
    for name, old in vars(os).pop("_cordon_env").items()
])(__import__("os"))"""

Message = dict[str, Any]


class Refusal(Exception):
    """The cell was not run."""


def counted(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def record_of(kind: str, *fields: bytes) -> bytes:
    return counted(kind.encode() + b"".join(map(counted, fields)))


def encoded(text: object) -> bytes:
    return str(text).encode(errors="replace")


class Job:
    """One cell's caller. Text may fill half of its room, so a flood leaves some for results."""

    def __init__(self, connection: socket.socket, output: int, limit: int) -> None:
        self.connection, self.output = connection, output
        self.error_room = min(limit // 8, ERROR_MAX)
        self.room, self.text_room = limit - 2 * self.error_room, limit // 2
        self.asks_exit = False
        self.left_out: dict[str, int] = {}
        self.has_error = False

    def has_left(self) -> bool:
        poller = select.poll()
        poller.register(self.connection, 0)
        return bool(poller.poll(0))

    def write(self, kind: str, *fields: bytes) -> None:
        record = memoryview(record_of(kind, *fields))
        self.room -= len(record)
        with contextlib.suppress(BrokenPipeError):
            while record:
                record = record[os.write(self.output, record) :]

    def leave_out(self, kind: str, size: int) -> None:
        # At once, since after a timeout nobody hears the totals.
        if not self.left_out:
            self.write("l")
        self.left_out[kind] = self.left_out.get(kind, 0) + size

    def add_text(self, kind: str, text: str) -> None:
        data = encoded(text)
        room = max(min(self.room, self.text_room), 0)
        if len(data) > room:
            kept = data[:room].decode(errors="ignore").encode()
            self.leave_out(kind, len(data) - len(kept))
            data, self.text_room = kept, 0
        for at in range(0, len(data), RECORD_MAX // 2):
            self.text_room -= len(piece := data[at : at + RECORD_MAX // 2])
            self.write(kind, piece)

    def add_result(self, kind: str, forms: dict[str, object]) -> None:
        fields: list[bytes] = []
        room = min(self.room, RECORD_MAX - 1)
        for media_type, data in forms.items():
            is_text = isinstance(data, str) and not media_type.endswith("json")
            form = [encoded(media_type), encoded(data if is_text else json.dumps(data))]
            # Older kernels end base64 with a newline, which strict readers refuse.
            if media_type.startswith("image/") and not media_type.endswith("xml"):
                form[1] = form[1].replace(b"\n", b"")
            if media_type == "text/plain" and len(form[1]) > room // 2 > 0:
                self.leave_out(kind, 0)
                form[1] = form[1][: room // 2]
            if (size := sum(map(len, form)) + 8) > room:
                self.leave_out(kind, size)
            else:
                fields, room = fields + form, room - size
        if fields:
            self.write(kind, *fields)

    def add_error(self, name: object, value: object, traceback: list[str]) -> None:
        if not self.has_error:
            self.has_error, part = True, max(self.error_room // 4, 1)
            lines = encoded(COLOURS.sub("", "\n".join(traceback)))
            self.write("x", encoded(name)[:part], encoded(value)[:part], lines[-3 * part :])

    def add(self, message: Message) -> None:
        kind, content = message["msg_type"], message["content"]
        if kind == "stream":
            self.add_text("e" if content["name"] == "stderr" else "o", content["text"])
        elif kind in ("execute_result", "display_data", "update_display_data"):
            self.add_result("v" if kind == "execute_result" else "d", content["data"])
        elif kind == "execute_input":
            self.write("c", encoded(content["execution_count"]))
        elif kind == "error" or content.get("status") == "error":
            name, value = content.get("ename", "Error"), content.get("evalue", "")
            self.add_error(name, value, content.get("traceback", []))
        for page in content.get("payload") or []:
            self.asks_exit |= page.get("source") == "ask_exit"
            # What `name?` shows.
            if page.get("source") == "page":
                self.add_result("d", {"text/plain": COLOURS.sub("", page["data"]["text/plain"])})

    def finish(self) -> str:
        if self.left_out:
            self.write("l", *(encoded(self.left_out.get(kind, 0)) for kind in "oe"))
        return "1" if self.has_error else "0"


def find_kernel(wanted: str) -> str:
    """By its name, or else by its language. Python's own comes first."""
    try:
        from jupyter_client.kernelspec import KernelSpecManager
    except ImportError as error:
        raise Refusal(
            f"cells need Jupyter's client and a kernel, and {sys.executable} says: {error}. "
            "Install both with `pip install ipykernel`, or Debian's python3-ipykernel"
        ) from error
    specs = KernelSpecManager().get_all_specs()
    languages = {name: str(it["spec"]["language"]).lower() for name, it in sorted(specs.items())}
    speakers = [name for name, language in languages.items() if language == wanted.lower()]
    speakers += ["python3"] * (wanted.lower() == "py")
    for name in wanted.lower(), *sorted(speakers, key=lambda name: name != "python3"):
        if name in specs:
            return name
    known = ", ".join(f"{name} ({language})" for name, language in languages.items())
    raise Refusal(
        f'language: no Jupyter kernel for "{wanted}" is installed; the sandbox has '
        f"{known or 'none'}. Install one, as `pip install ipykernel` does for Python"
    )


def name_ending(status: int) -> str:
    if status >= 0:
        return f"it exited with status {status}"
    return f"it was ended by signal {-status} ({signal.strsignal(-status)})"


class Kernel:
    def __init__(self, name: str, stem: str, cwd: str, transport: str) -> None:
        import zmq
        from jupyter_client.manager import KernelManager

        self.last_words = b""
        self.manager: KernelManager = KernelManager(
            kernel_name=name, transport=transport, connection_file=f"{stem}.json"
        )
        if transport == "ipc":
            self.manager.ip = stem
        # On disk, every cell's source would go into HOME, and so into snapshots.
        history = ["--HistoryManager.hist_file=:memory:"] * self.manager.ipykernel
        self.log, theirs = os.pipe()
        try:
            self.manager.start_kernel(cwd=cwd, stderr=theirs, extra_arguments=history)
        except OSError as error:
            os.close(self.log)
            raise Refusal(f"the kernel {name} did not start: {error}") from error
        finally:
            os.close(theirs)
        self.process = self.manager.provisioner.process  # type: ignore[union-attr]
        self.client = self.manager.client()
        # A kernel drops what a full queue will not take, and a job's reader may be slow.
        self.client.context.setsockopt(zmq.RCVHWM, 0)
        self.client.start_channels(stdin=False, hb=False, control=False)
        self.sockets = {
            zmq.Socket.shadow(channel.socket.underlying)
            for channel in (self.client.iopub_channel, self.client.shell_channel)
        }
        self.poller = zmq.Poller()
        for each in *self.sockets, self.log:
            self.poller.register(each, zmq.POLLIN)
        self.await_start(name)

    def await_start(self, name: str) -> None:
        """Until a status arrives, what the kernel publishes may not reach us."""
        deadline = time.monotonic() + START_S
        while self.ending() is None and time.monotonic() < deadline:
            asked, again = self.client.kernel_info(), time.monotonic() + 0.5
            while time.monotonic() < again and self.ending() is None:
                for message in self.receive(None, CHECK_MS)[0]:
                    if message["msg_type"] == "status" and is_about(message, asked):
                        return
            self.wake()
        cause = self.ending() or f"it did not answer in {START_S} s"
        self.receive(None, 0)
        self.stop()
        words = self.last_words.decode(errors="replace").strip()
        raise Refusal(f"the kernel {name} did not start: {cause}. {words}")

    def wake(self) -> None:
        """ipykernel 7 overlooks a request that comes as it replies, until someone next connects."""
        with self.client.connect_shell() as other:
            other.poll(CHECK_MS // 5)

    def ending(self) -> str | None:
        return None if (status := self.process.poll()) is None else name_ending(status)

    def receive(self, other: int | None, wait_ms: int | None) -> tuple[list[Message], bool]:
        """The next messages, and whether the other descriptor has stirred."""
        if other is not None:
            self.poller.register(other, select.POLLIN)
        ready = dict(self.poller.poll(wait_ms))
        if other is not None:
            self.poller.unregister(other)
        if self.log in ready:
            said = os.read(self.log, 1 << 16)
            self.last_words = (self.last_words + said)[-600:]
            if not said:
                self.poller.unregister(self.log)
        found = [self.client.session.recv(each)[1] for each in self.sockets if each in ready]
        return [message for message in found if message], other in ready

    def run(self, source: str, env: dict[str, str], job: Job) -> str | None:
        """Says why, if the kernel is then of no more use."""
        if env:
            self.client.execute(SET_ENV.format(env), silent=True, stop_on_error=False)
        asked = self.client.execute(source, allow_stdin=False, stop_on_error=False)
        if env:
            self.client.execute(RESET_ENV, silent=True, stop_on_error=False)
        awaited, has_begun, left_at, interrupts = {"idle", "execute_reply"}, False, None, 0
        while awaited:
            messages, has_left = self.receive(
                None if left_at else job.connection.fileno(), CHECK_MS
            )
            left_at = time.monotonic() if has_left else left_at
            for message in messages:
                if is_about(message, asked):
                    has_begun = True
                    awaited.discard(message["content"].get("execution_state", message["msg_type"]))
                    if not left_at:
                        job.add(message)
            if not messages and (ending := self.ending()):
                job.add_error("DeadKernelError", f"the kernel died: {ending}", [])
                return ending
            if not messages and not has_begun:
                self.wake()
            # Again each second, since a kernel ignores one that comes before it starts the cell.
            if len(awaited) == 2 and left_at and time.monotonic() >= left_at + interrupts:
                self.interrupt(with_children=interrupts > 0)
                interrupts += 1
            if awaited and left_at and time.monotonic() > left_at + INTERRUPT_S:
                return (
                    f"it was killed, since a cell went on for {INTERRUPT_S} s after its interrupt"
                )
        return "it was told to exit" if job.asks_exit else None

    def interrupt(self, with_children: bool) -> None:
        """Jupyter's own reaches the whole group, and so the servers of earlier cells."""
        if with_children or not self.manager.ipykernel:
            self.manager.interrupt_kernel()
        else:
            self.process.send_signal(signal.SIGINT)
        # A cell that awaits is cancelled only when its event loop next wakes.
        self.client.kernel_info()

    def stop(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
        os.close(self.log)


def is_about(message: Message, request: str) -> bool:
    return bool(message["parent_header"].get("msg_id") == request)


class Context:
    def __init__(self, path: str, cwd: str, transport: str, history: str) -> None:
        self.path, self.cwd, self.transport = os.path.abspath(path), cwd, transport
        self.stem = self.path.removesuffix(".socket")
        self.kernel: Kernel | None = None
        self.names: dict[str, str] = {}  # of the kernel, for each language that has led to it
        self.notice = "it was killed" if history == "lost" else None

    def drop_kernel(self, cause: str | None) -> None:
        if self.kernel and cause:
            self.kernel.stop()
            self.kernel, self.notice = None, cause

    def prepare(self, language: str) -> Kernel:
        name = self.names.get(language) or find_kernel(language or "python")
        if name != self.names.get("", name):
            raise Refusal(
                f"context: its kernel is {self.names['']}, not {name}; use another context"
            )
        self.drop_kernel(self.kernel.ending() if self.kernel else None)
        self.kernel = self.kernel or Kernel(name, self.stem, self.cwd, self.transport)
        if not self.names:
            spoken = getattr(self.kernel.manager.kernel_spec, "language", name).lower()
            with open(f"{self.stem}.about", "wb") as about:
                facts = os.path.basename(self.stem), spoken, self.cwd
                about.write(record_of("k", *map(encoded, facts)))
        self.names |= {"": name, language: name}
        return self.kernel

    def end(self, removes: bool) -> str:
        self.drop_kernel("it was asked for")
        self.notice = None
        if removes:
            self.names = {}
        return "0"

    def run(self, job: Job, language: str, source: str, env: dict[str, str]) -> str:
        try:
            kernel = self.prepare(language)
            if env and not kernel.manager.ipykernel:
                raise Refusal("env: only a Python cell can have its own; give it to the sandbox")
        except Refusal as refusal:
            return f"!{refusal}"
        # Then it has been killed, and its source may not be whole.
        if job.has_left():
            return "!"
        if self.notice:
            job.write("n", encoded(LOST + self.notice))
        self.notice = None
        self.drop_kernel(kernel.run(source, env, job))
        return job.finish()

    def serve(self, connection: socket.socket) -> str:
        request, streams, _, _ = socket.recv_fds(connection, REQUEST_MAX, 2)
        if not streams:
            return "!"
        head, *assignments = request.decode(errors="replace").split("\0")
        limit, action, language = head.split(" ")
        env = {name: value for name, _, value in (each.partition("=") for each in assignments)}
        with open(streams[0], "rb") as source, open(streams[1], "wb", 0) as output:
            text = source.read().decode(errors="replace")
            if action in ("restart", "remove"):
                return self.end(action == "remove")
            return self.run(Job(connection, output.fileno(), int(limit)), language, text, env)

    def withdraw(self) -> bool:
        """Unless a cell is waiting. Cells connect under the same lock."""
        directory = os.open(os.path.dirname(self.path), os.O_RDONLY)
        fcntl.flock(directory, fcntl.LOCK_EX)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self.stem}.about")
        if is_unwanted := not select.select([LISTENER], [], [], 0)[0]:
            os.unlink(self.path)
        os.close(directory)
        return is_unwanted


def main() -> None:
    context, listener = Context(*sys.argv[1:]), socket.socket(fileno=LISTENER)
    is_over = False
    while not is_over:
        # What a thread writes between cells is dropped.
        while context.kernel and not context.kernel.receive(LISTENER, None)[1]:
            pass
        with listener.accept()[0] as connection:
            verdict = context.serve(connection)
            # So that the next cell looks for a kernel again, perhaps with another Python.
            is_over = not context.names and context.withdraw()
            with contextlib.suppress(OSError):
                connection.send(encoded(verdict))


if __name__ == "__main__":
    main()
