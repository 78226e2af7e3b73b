"""`./dev bench [CASE...]`. It checks every result, but a missed target fails nothing."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

from bench import (
    beside,
    cells,
    chart,
    credentials,
    e2b,
    endurance,
    live,
    local,
    memory,
    noise,
    one_shot,
    pods,
    scale,
    snapshots,
    sustained,
    tools,
    transfer,
    tunnel,
    vm,
)
from bench.run import Run
from rig import images
from rig.engine import NoEngine, some_engine
from rig.host import IS_ROOT

SPEED_CASES = {
    "fresh": (local.measure_fresh, "a one-shot job in a fresh local sandbox of an image"),
    "local": (local.measure_sustained, "the rate of those"),
    "job": (local.measure_live, "a job in a live local sandbox"),
    "idle": (local.measure_idle, "the memory of 1,000 idle local sandboxes of one image"),
    "live": (live.measure, "a job in a live Docker sandbox"),
    "cold": (one_shot.measure_cold, "a one-shot job in a new container"),
    "pool": (one_shot.measure_pool, "a one-shot job from the pool"),
    "reuse": (sustained.measure_reuse, "the rate of one-shot jobs with reuse: tenant"),
    "transfer": (transfer.measure, "output, upload and download of 1 GiB"),
    "tunnel": (tunnel.measure, "latency and throughput of ports, --forward and egress"),
    "credential": (credentials.measure, "a request that has a credential added"),
    "tools": (tools.measure, "read_file and grep_search"),
    "snapshots": (snapshots.measure, "taking one, starting from it and forking, at two sizes"),
    "cells": (cells.measure, "a cell on a warm Jupyter kernel"),
    "e2b": (e2b.measure, "creating a sandbox, a command and a kill, through E2B's SDK"),
    "memory": (memory.measure, "the memory of each process, and what a sandbox adds"),
    "scale": (scale.measure, "a job among 500 live sandboxes, and among 5"),
}
CASES = SPEED_CASES | {
    "noise": (noise.measure, "a tenant's latency beside one who takes all that it can"),
    "vm": (vm.measure, "the start of an emulated VM, and a job in one"),
    "pods": (pods.measure, "a job in a live pod, cold and pooled starts, and what a pod costs"),
    "endurance": (endurance.measure, "memory over 100,000 jobs and 3,200 sandboxes"),
}
NEEDS_ROOT = {"fresh", "local", "job", "idle", "tunnel", "memory", "noise", "endurance"}
NEEDS_ROOT |= {"snapshots", "cells", "credential", "e2b"}
CHARTED = {"fresh", "live", "cold", "pool"}


def parse_arguments():
    summaries = [f"{name:<11}{summary}" for name, (_, summary) in CASES.items()]
    summaries.insert(len(SPEED_CASES), f"{'speed':<11}all of the above")
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        epilog="\n".join(summaries),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="as below; all if none is named")
    parser.add_argument("--brief", action="store_true", help="try each case in a few seconds")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the latencies as SVG")
    parser.add_argument(
        "--beside",
        type=Path,
        metavar="DIR",
        help=f"compare with the executables of another build, in {', '.join(beside.PARTS)}",
    )
    arguments = parser.parse_intermixed_args()
    named = arguments.cases or CASES
    arguments.cases = [
        each for name in named for each in (SPEED_CASES if name == "speed" else [name])
    ]
    for name in arguments.cases:
        if name not in CASES:
            parser.error(f"there is no case {name}; choose from speed, {', '.join(CASES)}")
    if arguments.chart and CHARTED.isdisjoint(arguments.cases):
        parser.error(f"--chart needs one of the cases {', '.join(sorted(CHARTED))}")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"--chart: there is no directory {arguments.chart.parent}")
    return arguments


def cpu_ticks():
    """Used and stolen, by the whole machine. The second lengthens every tail."""
    user, nice, system, _, _, _, _, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return user + nice + system, stolen


def main():
    arguments = parse_arguments()
    with (
        some_engine() as engine,
        images.imported(engine, images.busybox) as image,
        tempfile.TemporaryDirectory() as directory,
    ):
        version = engine.docker("version", "--format={{.Server.Version}}")
        print(f"{os.cpu_count()} CPUs, Linux {platform.release()}, Docker {version}")
        if arguments.brief:
            print("This is a brief run, too small for its figures to count.")
        run = Run(engine, image, Path(directory).resolve(), arguments.brief)
        if arguments.beside:
            beside.measure(run, arguments.beside.resolve(), arguments.cases)
            return
        for name in arguments.cases:
            if name in NEEDS_ROOT and not IS_ROOT:
                print(f"\n{name}: not measured, since it needs root")
                continue
            measure, _ = CASES[name]
            before = cpu_ticks()
            measure(run)
            used, stolen = (now - then for now, then in zip(cpu_ticks(), before, strict=True))
            if stolen > used / 20:
                share = stolen / (used + stolen)
                print(f"  A hypervisor withheld {share:.0%} of the CPU time that this case wanted.")
            # Now, so that a failure in a later case does not lose it.
            if arguments.chart and name in CHARTED:
                arguments.chart.write_text(chart.draw(run.charted))


os.umask(0o022)
sys.stdout.reconfigure(line_buffering=True)
try:
    main()
except NoEngine as reason:
    sys.exit(f"the benchmark needs Docker: {reason}")
