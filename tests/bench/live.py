"""A job in a live Docker sandbox."""

from bench import latency, peers, targets
from bench.calls import TRIVIAL_JOB, http_job
from bench.latency import CORDON, FLOOR, PEER, Contender
from bench.llm_sandbox_peer import llm_sandbox
from bench.serving import serving

JOBS_PER_TURN = 25


def measure(run):
    with serving(run, run.docker_profile()) as server, llm_sandbox(run, "kept session") as package:
        sandbox = server.create()
        docker = Contender.timing("docker exec", PEER, peers.docker_exec(run.engine, sandbox))
        command, argv = (
            Contender.timing(name, CORDON, http_job(server, sandbox, job), JOBS_PER_TURN)
            for name, job in [("Cordon", TRIVIAL_JOB), ("Cordon, as argv", {"argv": peers.TRIVIAL})]
        )
        floor = Contender.timing("plain spawn", FLOOR, peers.plain_busybox(), JOBS_PER_TURN)
        contenders = [docker, package, command, argv, floor]
        latency.interleave(contenders, run.size(40, brief=5))

    title = "A job in a live Docker sandbox"
    latency.show(title, contenders)
    targets.at_least("speed beside docker exec", latency.ratio(docker, command), 40)
    targets.at_most("p99 over p50", command.p99 / command.p50, 3)
    run.charted[title] = [docker, package, command, floor]
