"""The latency of a job in a fresh Docker sandbox.

Each sample waits until Cordon's removals are over and its pool is full, lest one contender pay for
another's clean-up. `docker run --rm` alone has its removal in its time, since it returns no sooner.
"""

from bench import latency, peers, targets
from bench.calls import http_one_shot
from bench.latency import CORDON, FLOOR, PEER, Contender
from bench.llm_sandbox_peer import llm_sandbox
from bench.serving import metrics, serving, settle

POOL_SIZE = 2


def compare(run, title, pool, package, floor, target):
    with serving(run, run.docker_profile(pool=pool)) as server:

        def before_turn():
            settle(server, pool)
            latency.rest()

        docker = Contender.timing("docker run --rm", PEER, peers.docker_run(run, server))
        ours = Contender.timing("Cordon", CORDON, http_one_shot(server))
        contenders = [docker, package, ours, floor]
        latency.interleave(contenders, run.size(50, brief=5), before_turn)
        hits = metrics(server)["cordon_pool_hits_total"]

    assert hits == (len(ours.times) + 1 if pool else 0), f"{hits:.0f} jobs came from the pool"
    latency.show(title, contenders)
    targets.at_least("speed beside docker run --rm", latency.ratio(docker, ours), target)
    run.charted[title] = contenders


def measure_cold(run):
    floor = Contender.timing("bare bubblewrap", FLOOR, peers.bubblewrap())
    with llm_sandbox(run, "new session") as package:
        compare(run, "One-shot, cold", 0, package, floor, target=2)


def measure_pool(run):
    title = "One-shot, from the pool, with arrivals below the refill rate"
    floor = Contender.timing("plain spawn", FLOOR, peers.plain_busybox())
    with llm_sandbox(run, "its own pool", str(POOL_SIZE)) as package:
        compare(run, title, POOL_SIZE, package, floor, target=60)
