"""Contenders take turns, so that a change in the machine's speed falls on all of them."""

import operator
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from bench.calls import percentiles, timed

CORDON, PEER, FLOOR = "Cordon", "peer", "floor"
# The engine and the kernel go on tidying for a moment after a command has ended.
REST_S = 0.05


class Sampled:
    """For a class that has `times`."""

    @property
    def p50(self):
        return percentiles(self.times)[0]

    @property
    def p99(self):
        return percentiles(self.times)[1]


@dataclass
class Contender(Sampled):
    name: str
    role: str
    # Does the work once, checks it and returns the milliseconds. None if it cannot be had.
    sample: Callable[[], float] | None
    samples_per_turn: int = 1
    times: list = field(default_factory=list)

    @classmethod
    def timing(cls, name, role, action, samples_per_turn=1):
        return cls(name, role, lambda: timed(action), samples_per_turn)


def rest():
    time.sleep(REST_S)


def interleave(contenders, rounds, before_turn=rest):
    """One more sample of each comes first, and is dropped."""
    present = [each for each in contenders if each.sample]
    for each in present:
        before_turn()
        each.sample()
    for _ in range(rounds):
        for each in present:
            before_turn()
            each.times += [each.sample() for _ in range(each.samples_per_turn)]


def ratio(first, second, runs=5):
    """The median of the ratios of their p50s, over that many parts of their samples."""

    def medians(times):
        size = len(times) // runs
        return [statistics.median(times[size * part :][:size]) for part in range(runs)]

    return statistics.median(map(operator.truediv, medians(first.times), medians(second.times)))


def columns(contender, digits=2):
    return (
        f"  {contender.name:<34}p50 {contender.p50:8.{digits}f} ms"
        f"   p99 {contender.p99:8.{digits}f} ms   of {len(contender.times):<6}"
    )


def show(title, contenders):
    """Ratios are of p50s, to the first contender's."""
    print(f"\n{title}")
    for each in contenders:
        if each.times:
            print(f"{columns(each)}{contenders[0].p50 / each.p50:8.2f} times as fast")
        else:
            print(f"  {each.name:<34}not measured: it is not installed")
