"""The rate of one-shot jobs. Cordon's time runs until its last removal is over."""

from bench import peers, rates, targets
from bench.calls import http_one_shot
from bench.rates import Load
from bench.serving import metrics, serving, settle


def cordon_load(server):
    return Load("Cordon", lambda: http_one_shot(server), lambda: settle(server))


def measure_reuse(run):
    with serving(run, run.docker_profile(reuse="tenant")) as server:
        docker_run = peers.docker_run(run, server)
        docker, ours = Load("docker run --rm", lambda: docker_run), cordon_load(server)
        loads = [docker, ours, Load("plain spawn", peers.plain_busybox)]
        rates.interleave(loads, run.size(4, brief=1), seconds=run.size(10, brief=1))
        counts = metrics(server)

    reuses = int(counts["cordon_reuses_total"])
    cold_starts = len(ours.times) - reuses
    assert reuses > 0 and cold_starts > 0, f"{reuses} of {len(ours.times)} jobs were reuses"
    rates.show("One-shot, reuse: tenant, sustained", loads)
    retired = cold_starts - int(counts["cordon_reuse_ready"])
    print(f"  Cordon had {reuses} reuses and {cold_starts} cold starts, and retired {retired}.")
    if retired < rates.CALLERS:
        print("  That is too few retired to show what replacing worn sandboxes costs.")
    targets.at_least("rate beside docker run --rm", ours.rate / docker.rate, 75)
