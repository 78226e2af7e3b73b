"""Sustained rates, with the contenders taking turns."""

import multiprocessing
import operator
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from bench import latency
from bench.calls import timed

CALLERS = 4


@dataclass
class Load(latency.Sampled):
    name: str
    # Run in each caller. It returns the action, which checks its own result.
    make_action: Callable
    # Waits for the work that the calls have left behind, whose time counts.
    finish: Callable = lambda: None
    times: list = field(default_factory=list)
    rates: list = field(default_factory=list)  # in each turn
    seconds: float = 0
    callers_cpu_seconds: float = 0

    @property
    def rate(self):
        return len(self.times) / self.seconds


def call_for(seconds, make_action, parent):
    action, times = make_action(), []
    parent.send("ready")
    parent.recv()
    cpu_before, end = time.process_time(), time.perf_counter() + seconds
    while time.perf_counter() < end:
        times.append(timed(action))
    parent.send((times, time.process_time() - cpu_before))


def take_turn(load, seconds):
    """Each caller is a process, since threads would queue for Python's lock."""
    forking = multiprocessing.get_context("fork")
    callers = {}
    for _ in range(CALLERS):
        ours, theirs = forking.Pipe()
        arguments = (seconds, load.make_action, theirs)
        callers[ours] = forking.Process(target=call_for, args=arguments, daemon=True)
        callers[ours].start()
        theirs.close()
    for pipe in callers:
        pipe.recv()
    start = time.perf_counter()
    for pipe in callers:
        pipe.send("go")
    reports = [pipe.recv() for pipe in callers]
    load.finish()
    seconds = time.perf_counter() - start
    load.seconds += seconds
    load.rates.append(sum(len(times) for times, _ in reports) / seconds)
    for times, cpu_seconds in reports:
        load.times += times
        load.callers_cpu_seconds += cpu_seconds
    for caller in callers.values():
        caller.join()


def interleave(loads, rounds, seconds):
    for _ in range(rounds):
        for load in loads:
            latency.rest()
            take_turn(load, seconds)


def ratio(first, second):
    """The median over their turns."""
    return statistics.median(map(operator.truediv, first.rates, second.rates))


def show(title, loads):
    """Ratios are of rates, to the first load's."""
    print(f"\n{title}, {CALLERS} callers")
    for load in loads:
        ratio = load.rate / loads[0].rate
        print(f"{latency.columns(load)}{load.rate:8.1f} a second {ratio:8.2f} times the rate")
    shares = (f"{load.callers_cpu_seconds / load.seconds:.0%}" for load in loads)
    print(f"  The callers themselves used {', '.join(shares)} of one CPU, in that order.")
