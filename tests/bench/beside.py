"""Each kind of work on this build and on another, taking turns."""

import contextlib
import dataclasses
import json

from bench import latency, memory, rates, tools, transfer, tunnel
from bench.calls import TRIVIAL_JOB, http_call, http_job, http_one_shot
from bench.latency import CORDON, Contender
from bench.serving import serving, settle, used_sandboxes
from bench.sustained import cordon_load
from rig.host import MIB, descendants
from rig.mortal import runner_of

MARGIN = 1.1


def show(work, theirs, ours, unit="ms"):
    """Less is better."""
    verdict = "  WORSE" if ours > theirs * MARGIN else ""
    print(f"  {work:<50}{theirs:10.3f} {ours:10.3f} {unit:<4}{ours / theirs:6.2f}{verdict}")


def race(work, pair, rounds, before_turn=latency.rest):
    latency.interleave(pair, rounds, before_turn)
    show(work, *(each.p50 for each in pair))


def timings(actions, samples_per_turn=1):
    return [Contender.timing("", CORDON, action, samples_per_turn) for action in actions]


@contextlib.contextmanager
def both(runs, profile):
    with serving(runs[0], profile) as theirs, serving(runs[1], profile) as ours:
        yield theirs, ours


def jobs_and_tools(runs, run):
    tree = run.new_directory()
    tools.write_tree(tree)
    with both(runs, run.docker_profile(mounts=[{"host": str(tree), "path": "/tree"}])) as servers:
        sandboxes = [server.create(name="default") for server in servers]
        content, rounds = ("x" * 63 + "\n") * 64, run.size(60, brief=2)
        for sandbox in sandboxes:
            sandbox.put("small", content).ok()
        jobs = (http_job(each.client, each, TRIVIAL_JOB) for each in sandboxes)
        race("a job in a live Docker sandbox", timings(jobs, 25), rounds)
        for tool, params, expected, samples in [
            ("read_file", {"path": "small"}, json.dumps(content).encode(), 25),
            ("grep_search", {"path": "/tree", "pattern": "needle"}, b"Total matches: 10", 1),
        ]:
            request = {"tool": tool, "params": params}
            calls = (http_call(server, "/tools", request, expected) for server in servers)
            race(tool, timings(calls, samples), rounds if samples > 1 else rounds // 3 + 1)


def one_shots(runs, run):
    for work, pool in ("one-shot, cold", 0), ("one-shot, from the pool", 2):
        with both(runs, run.docker_profile(pool=pool)) as servers:

            def before_turn(pool=pool, servers=servers):
                for server in servers:
                    settle(server, pool)
                latency.rest()

            race(work, timings(map(http_one_shot, servers)), run.size(30, brief=2), before_turn)


def sustained(runs, run):
    profiles = {"reuse: tenant": run.docker_profile(reuse="tenant"), "local": tunnel.LOCAL}
    for name, profile in profiles.items():
        with both(runs, profile) as servers:
            loads = list(map(cordon_load, servers))
            rates.interleave(loads, run.size(5, brief=1), seconds=run.size(3, brief=1))
        show(f"one-shot, {name}, sustained", *(1000 / load.rate for load in loads))


def transfers(runs, run):
    blocks = run.size(512, brief=16)
    with both(runs, run.docker_profile(memory="4g")) as servers, contextlib.ExitStack() as stack:
        pair = [
            transfer.Transfers(
                run.engine, server, blocks, stack.enter_context(transfer.memory_file())
            )
            for server in servers
        ]
        for work in "output", "upload", "download":
            contenders = [getattr(each, work)()[1] for each in pair]
            race(f"{work} of {blocks} MiB", contenders, run.size(5, brief=1))


def tunnels(runs, run):
    program = tunnel.build_program(run)
    with contextlib.ExitStack() as stack:
        origin = stack.enter_context(tunnel.listening(program, "serve", tunnel.LOOPBACK, "0"))
        routes = [
            stack.enter_context(tunnel.routes_of(each, "local", tunnel.LOCAL, program, origin))
            for each in runs
        ]
        large = run.size(128, brief=8) * MIB
        for pair in zip(*routes, strict=True):
            for work, samples, size in [
                ("exchange", 250, tunnel.MESSAGE_SIZE),
                ("connect", 50, tunnel.MESSAGE_SIZE),
                ("send", 1, large),
                ("receive", 1, large),
            ]:
                contenders = [route.contender(work, samples, size) for route in pair]
                race(f"{pair[0].name}: {work}", contenders, run.size(9, brief=1))


def footprint(runs, run):
    """One at a time, so that the two share no page."""
    count, sums = run.size(20, brief=2), []
    for each in runs:
        with serving(each, run.docker_profile()) as server:
            runners = [runner_of(sandbox, run.engine) for sandbox in used_sandboxes(server, count)]
            pids = [server.process.pid, *descendants(server.process.pid), *runners]
            sums.append({f: sum(memory.bytes_of(p, f) for p in pids) / MIB for f in memory.FIELDS})
    for field in memory.FIELDS:
        show(f"{field.upper()} of all, with {count} sandboxes", *(s[field] for s in sums), "MiB")


PARTS = {
    "live": jobs_and_tools,
    "cold": one_shots,
    "reuse": sustained,
    "transfer": transfers,
    "tunnel": tunnels,
    "memory": footprint,
}


def measure(run, other_bin_dir, names):
    runs = [dataclasses.replace(run, bin_dir=other_bin_dir), run]
    print(f"\n  {'':<50}{'the other':>10} {'this':>10}      ratio")
    for name, part in PARTS.items():
        if name in names:
            part(runs, run)
