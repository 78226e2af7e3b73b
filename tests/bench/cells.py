"""A warm cell, beside Jupyter's own client on the same kernel program with no sandbox."""

import contextlib
import os
import subprocess

from bench import latency, targets
from bench.calls import http_call
from bench.latency import CORDON, PEER, Contender
from bench.serving import serving

SOURCE = "6 * 7"
CELLS_PER_TURN = 25


@contextlib.contextmanager
def plain_client():
    os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"
    from jupyter_client.manager import start_new_kernel

    # Cordon's kernel keeps its history in memory too.
    options = ["--HistoryManager.hist_file=:memory:"]
    manager, client = start_new_kernel(extra_arguments=options, stderr=subprocess.DEVNULL)

    def cell():
        heard = []
        client.execute_interactive(SOURCE, output_hook=heard.append)
        assert any(each["content"].get("data") == {"text/plain": "42"} for each in heard)

    try:
        yield cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def measure(run):
    with serving(run, {"backend": "local"}) as server, plain_client() as plain:
        path = server.create().path + "/code"
        cell = http_call(server, path, {"source": SOURCE}, b'"results":[{"text/plain":"42"}]')
        peer = Contender.timing("jupyter_client alone", PEER, plain, CELLS_PER_TURN)
        ours = Contender.timing("Cordon", CORDON, cell, CELLS_PER_TURN)
        latency.interleave([peer, ours], run.size(30, brief=5))

    latency.show("A cell on a warm kernel", [peer, ours])
    targets.at_most("time beside Jupyter's client", latency.ratio(ours, peer), 1.5)
