"""What is particular to a sandbox that is a pod. test_pods_network.py has its network."""

import json
import os
import secrets
import signal
import subprocess

import pytest

from rig import images
from rig.host import BIN, children, descendants, kill_if_there, wait_until
from rig.kubernetes.cluster import IMAGE, NAMESPACE
from rig.workspaces import KEPT, named, release, stored


def phases(cluster, sandbox_id):
    return [pod["status"]["phase"] for pod in cluster.pods_of(sandbox_id)]


def manifest_of(kubernetes, name):
    """What Cordon would ask for, under a name of the test's."""
    pod = json.loads(kubernetes.run("--dry-run", "--memory=64m", "true").stdout)["launch"]["pod"]
    pod["metadata"] = {"name": name, "labels": {"cordon.sandbox": name}}
    pod["spec"]["hostname"] = name
    return pod


def running_job(sandbox):
    stream = sandbox.stream("echo started; sleep 500")
    stream.until("stdout")
    return stream


def loss_of(stream):
    result = stream.until("result")
    assert result["status"] == "sandbox_lost", result
    return result["message"]


def test_the_broker_holds_only_the_role_and_the_namespace_is_restricted(kubernetes, cluster):
    def as_broker(*args, **options):
        command = [*cluster.command("broker"), *args]
        return subprocess.run(command, capture_output=True, text=True, **options)

    for forbidden in [["secrets"], ["nodes"], ["pods", "--namespace=cordon"], ["networkpolicies"]]:
        assert "Forbidden" in as_broker("get", *forbidden).stderr
        assert cluster.kubectl("get", *forbidden) is not None
    pod, trial = manifest_of(kubernetes, "trial"), ["create", "--dry-run=server", "--filename=-"]
    assert as_broker(*trial, input=json.dumps(pod)).returncode == 0
    pod["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
    assert "violates PodSecurity" in as_broker(*trial, input=json.dumps(pod)).stderr


def test_a_job_is_not_told_of_the_api_server(kubernetes, cluster, serve):
    sandbox = serve(kubernetes.policy()).create()
    assert "KUBERNETES" not in sandbox.out("env")
    assert "KUBERNETES" in cluster.kubectl("exec", cluster.pod_of(sandbox), "--", "env")


def test_a_pod_is_told_of_no_service_and_given_no_token(kubernetes, cluster, serve):
    namespace = cluster.spare_namespace()
    place = f"--namespace={namespace}"
    cluster.kubectl("create", "service", "clusterip", "neighbour", "--tcp=80", place)
    look = "env; cat /proc/mounts"
    pod = manifest_of(kubernetes, "control")
    pod["spec"] |= {"enableServiceLinks": True, "automountServiceAccountToken": True}
    pod["spec"]["containers"][0]["command"] = ["sh", "-c", look]
    cluster.kubectl("create", place, "--filename=-", input=json.dumps(pod))
    control = wait_until(lambda: cluster.kubectl("logs", "control", place, check=False), 60)
    seen = serve(kubernetes.policy(namespace=namespace)).create().out(look)
    for word in ["NEIGHBOUR_SERVICE_HOST", "secrets"]:
        assert word in control and word not in seen
    cluster.kubectl("delete", "pod", "control", place, "--wait=false")


def test_nothing_that_a_job_writes_reaches_the_node_or_the_api(kubernetes, cluster, serve):
    def is_logged(word):
        return subprocess.run(["grep", "-rq", word, cluster.directory / "logs"]).returncode == 0

    word, control = secrets.token_hex(), secrets.token_hex(8)
    sandbox = serve(kubernetes.policy()).create()
    assert sandbox.out(f"echo {word}; echo {word} >&2") == f"{word}\n"
    message = cluster.pods_of(sandbox.id)[0]["spec"]["containers"][0]["terminationMessagePath"]
    for path in ["/proc/1/fd/1", "/dev/termination-log", message]:
        assert sandbox.exec(f"echo {word} > {path}")["exit_code"] != 0, path
    assert "Read-only" in sandbox.exec(f"chmod 700 {os.path.dirname(message)}")["stderr"]

    pod = manifest_of(kubernetes, control)
    pod["spec"]["containers"][0]["command"] = ["echo", f"said-{control}"]
    cluster.kubectl("create", "--filename=-", input=json.dumps(pod))
    wait_until(lambda: is_logged(f"said-{control}"), 60)
    assert not is_logged(word)
    cluster.kubectl("delete", "pod", control, "--wait=false")


def test_a_job_costs_no_call_to_the_cluster(kubernetes, cluster, serve, folder):
    counter = cluster.wrapped_kubectl(folder, f'echo "$*" >> {folder}/calls')
    sandbox = serve(kubernetes.policy(kubectl=counter)).create()
    before = (folder / "calls").read_text()
    for _ in range(20):
        sandbox.out("true")
    assert (folder / "calls").read_text() == before and before.count(" exec ") == 1
    assert "witness" not in before


def test_the_runner_takes_one_stream_and_no_job_can_reach_the_relay(kubernetes, cluster, serve):
    sandbox = serve(kubernetes.policy()).create()
    again = ["exec", cluster.pod_of(sandbox), "-crelay", "--", "/cordon-runner", "--relay", ""]
    second = subprocess.run([*cluster.command("broker"), *again], capture_output=True, text=True)
    assert "has had its one stream" in second.stderr
    assert "@cordon" in sandbox.out("cat /proc/net/unix")
    assert " 00010000 " not in sandbox.out("cat /proc/net/unix"), "a door still listens"
    sandbox.exec("kill -9 -1")
    assert (
        sandbox.out("for p in /proc/[0-9]*; do read n < $p/comm; echo $n; done") == "runner\nsh\n"
    )


def test_a_pod_whose_stream_never_comes_ends_by_itself(kubernetes, cluster):
    name = secrets.token_hex(8)
    cluster.kubectl("create", "--filename=-", input=json.dumps(manifest_of(kubernetes, name)))
    wait_until(lambda: phases(cluster, name) == ["Running"], 60)
    wait_until(lambda: phases(cluster, name) == ["Failed"], 40)
    assert "its stream never came" in cluster.kubectl("logs", name, "--container=sandbox")
    cluster.kubectl("delete", "pod", name, "--wait=false")


def test_a_pod_that_nobody_removes_stops_and_only_its_own_server_sweeps_it(
    kubernetes, cluster, serve, folder
):
    server, neighbour = serve(kubernetes.policy(), directory=folder), serve(kubernetes.policy())
    orphan, other = server.create(), neighbour.create()
    orphan.out("setsid sleep 500 &")
    server.process.send_signal(signal.SIGSTOP)
    for pid in [*descendants(server.process.pid), server.process.pid]:
        kill_if_there(pid)
    server.process.wait()
    wait_until(lambda: phases(cluster, orphan.id) == ["Succeeded"], 30)

    assert neighbour.cordon("gc").returncode == 0 and cluster.pods_of(orphan.id)
    # It then stays for a while, as it would on a node that is away.
    hold = ["patch", "pod", cluster.pod_of(orphan), "--type=merge", "--patch"]
    cluster.kubectl(*hold, '{"metadata": {"finalizers": ["example.com/hold"]}}')
    server = serve(kubernetes.policy(), directory=folder)
    live = server.create()
    assert [server.cordon("gc").returncode for _ in range(2)] == [0, 0]
    cluster.kubectl(*hold, '{"metadata": {"finalizers": null}}')
    wait_until(lambda: not cluster.pods_of(orphan.id), 30)
    assert server.log.count("removed a leftover: pod cordon-") == 1
    assert (live.out("echo alive"), other.out("echo alive")) == ("alive\n", "alive\n")


@pytest.mark.parametrize("flags", [[], ["--force", "--grace-period=0"]], ids=["gently", "by-force"])
def test_deleting_a_pod_under_a_job_gives_sandbox_lost(kubernetes, cluster, serve, flags):
    sandbox = serve(kubernetes.policy()).create()
    stream = running_job(sandbox)
    cluster.kubectl("delete", "pod", cluster.pod_of(sandbox), "--wait=false", *flags)
    assert loss_of(stream) == "the sandbox's pod was deleted"


def test_an_eviction_by_a_drain_is_named(kubernetes, cluster, serve):
    sandbox = serve(kubernetes.policy()).create()
    stream, pod = running_job(sandbox), cluster.pod_of(sandbox)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}/eviction"
    cluster.kubectl("create", "--raw", path, "--filename=-", input=json.dumps(eviction))
    assert "was evicted: Eviction API" in loss_of(stream)


def test_scratch_on_disk_is_a_gap_and_overfilling_it_an_eviction(kubernetes, serve):
    on_disk = {"scratch": "disk", "disk": "4m"}
    server = serve(kubernetes.policy(**on_disk, allow_unenforced=["disk"]))
    sandbox = server.create()
    assert server.audit("ready")[0]["unenforced"] == ["disk"]
    message = loss_of(sandbox.stream("head -c 8M /dev/zero > big; sleep 500", timeout_ms=110000))
    assert "was evicted" in message and "exceeds the limit" in message


def test_a_pod_that_no_node_can_take_is_refused_and_removed(kubernetes, cluster, serve):
    server = serve(kubernetes.policy(node_selector={"no": "such"}, schedule_timeout="3s"))
    server.run("true").refused(503, "no node can take", "schedule_timeout: 3s", "selector")
    wait_until(lambda: not cluster.pods_of(server.audit("create")[0]["sandbox"]), 30)


def test_a_failed_pull_names_its_image(kubernetes, serve):
    # Nothing listens there, on the loopback of the cluster's own network.
    absent = "127.0.0.1:1/absent"
    pulling = serve(kubernetes.policy(images=[absent], pull="missing"))
    pulling.run("true").refused(503, "cannot pull the image", absent, "connection refused")
    never = serve(kubernetes.policy(runner_image=absent))
    never.run("true").refused(503, "cannot pull runner_image", absent, "Never")


def test_a_namespaces_quota_is_named_and_passes(kubernetes, cluster, serve):
    namespace = cluster.spare_namespace()
    quota = ["quota/cordon", f"--namespace={namespace}"]
    cluster.kubectl("patch", *quota, '--patch={"spec": {"hard": {"pods": "1"}}}')
    cluster.kubectl("wait", *quota, "--for=jsonpath={.status.hard.pods}=1")
    server = serve(kubernetes.policy(namespace=namespace))
    first = server.create()
    refusal = server.run("true")
    refusal.refused(503, f"namespace {namespace} is at its quota", "pods=1")
    assert refusal.headers["Retry-After"] == "5"
    first.request("DELETE").ok()
    wait_until(lambda: server.run("true").status == 200, 60)


def test_a_cluster_that_cannot_be_used_says_why(kubernetes, cluster, serve, folder):
    for settings, words in [
        ({"kubectl": f"{folder}/kubectl"}, "or its path in the profile's `kubectl`"),
        ({"context": "elsewhere"}, "elsewhere"),
        ({"namespace": "default"}, "Forbidden"),
        ({"runtime": "absent"}, 'RuntimeClass "absent" not found'),
        ({"runner_image": IMAGE}, "which runs runner_image"),
        ({"start_timeout": "1s", "node_selector": {"no": "such"}}, "start_timeout: 1s"),
    ]:
        serve(kubernetes.policy(**settings)).run("true").refused(503, words)


def test_only_a_pod_that_may_have_been_made_is_looked_for(kubernetes, cluster, serve, folder):
    invalid = serve(kubernetes.policy(node_selector={"a": "b-"}))
    invalid.run("true").refused(503, "is invalid")
    late = "Error from server (Timeout): request did not complete"
    script = f"""case $* in *create*) $real "$@"; echo '{late}' >&2; exit 1; esac"""
    server = serve(kubernetes.policy(kubectl=cluster.wrapped_kubectl(folder, script)))
    server.run("true").refused(503, late)
    wait_until(lambda: "may be left" in server.log and not cluster.made_by(server), 30)
    assert "may be left" not in invalid.log


def test_a_start_outlasts_a_watch_that_ends_and_a_conflict(kubernetes, cluster, serve, folder):
    script = f"""case $* in
        *watch=1*) exit 0 ;;
        *create*) mkdir {folder}/once && echo 'Error from server (Conflict): quota' >&2 && exit 1 ;;
    esac"""
    server = serve(kubernetes.policy(kubectl=cluster.wrapped_kubectl(folder, script)))
    assert server.run("echo ran").ok()["stdout"] == "ran\n" and (folder / "once").exists()


def test_a_start_outlasts_a_silent_watch(kubernetes, cluster, serve, folder):
    kubectl = cluster.wrapped_kubectl(folder, "case $* in *watch=1*) exec sleep 600; esac")
    assert serve(kubernetes.policy(kubectl=kubectl)).run("echo ran").ok()["stdout"] == "ran\n"


def test_a_start_outlasts_a_short_outage_only(kubernetes, cluster, serve, folder):
    script = f"""case $* in
        *watch=1*) exit 1 ;;
        *get*/pods/*) [ -e {folder}/lasting ] || mkdir {folder}/once 2> /dev/null &&
            echo 'connection reset by peer' >&2 && exit 1 ;;
    esac"""
    server = serve(kubernetes.policy(kubectl=cluster.wrapped_kubectl(folder, script)))
    assert server.run("echo ran").ok()["stdout"] == "ran\n" and (folder / "once").exists()
    (folder / "lasting").touch()
    server.run("true").refused(503, "connection reset by peer")


def test_a_start_outlasts_the_kubelets_brake_on_pulls(kubernetes, cluster, serve, folder):
    """Nothing is pulled here, and an older kubelet words it otherwise, so the watch is forged."""
    script = f"case $* in *watch=1*) exec cat {folder}/event; esac"
    server = serve(kubernetes.policy(kubectl=cluster.wrapped_kubectl(folder, script)))

    def run_after(reason, message):
        status = {"name": "sandbox", "state": {"waiting": {"reason": reason, "message": message}}}
        pod = {"kind": "Pod", "status": {"containerStatuses": [status]}}
        (folder / "event").write_text(json.dumps({"object": pod}) + "\n")
        return server.run("true")

    backing_off = 'Back-off pulling image "x:1"'
    run_after("ErrImagePull", "pull QPS exceeded").ok()
    run_after("ImagePullBackOff", backing_off).ok()
    failure = run_after("ImagePullBackOff", backing_off + ": ErrImagePull: no such tag")
    failure.refused(503, "cannot pull", "no such tag")


def test_the_relay_waits_for_a_sandbox_that_the_kubelet_has_put_off(kubernetes, cluster):
    def states():
        statuses = cluster.pods_of(name)[0]["status"].get("containerStatuses", [])
        return {each["name"]: next(iter(each["state"])) for each in statuses}

    pod = manifest_of(kubernetes, name := secrets.token_hex(8))
    pod["spec"]["containers"][0]["image"] = f"cordon-test/{name}"
    cluster.kubectl("create", "--filename=-", input=json.dumps(pod))
    wait_until(lambda: states() == {"sandbox": "waiting", "relay": "running"}, 60)
    # Past the kubelet's first pause between two pulls.
    pulls = f"--field-selector=involvedObject.name={name},reason=Pulling"
    wait_until(lambda: sum(each["count"] for each in cluster.get("events", pulls)) > 1, 60)
    cluster.add_image(f"cordon-test/{name}", images.busybox)
    wait_until(lambda: states()["sandbox"] != "waiting", 60)
    assert states() == {"sandbox": "running", "relay": "running"}
    cluster.kubectl("delete", "pod", name, "--wait=false")


def test_a_pod_that_is_deleted_as_it_starts_is_named(kubernetes, cluster, serve):
    server = serve(kubernetes.policy(node_selector={"no": "such"}))
    waiting = server.send("POST", "/v1/run", {"command": "true"})
    [pod] = wait_until(lambda: cluster.made_by(server), 30)
    cluster.kubectl("delete", "pod", pod["metadata"]["name"])
    assert b"pod was deleted" in waiting.getresponse().read()


def test_a_runner_of_another_build_is_refused(kubernetes, cluster, serve, folder):
    other = folder / "cordon-runner"
    other.write_bytes((BIN / other.name).read_bytes().replace(b"\0has_time\0", b"\0has_tide\0"))
    other.chmod(0o755)
    image = cluster.add_image("cordon-test/other-build", lambda tar: tar.add(other, other.name))
    server = serve(kubernetes.policy(runner_image=image))
    server.run("true").refused(503, "runner_image is of build")


def test_an_image_cannot_stand_in_for_the_runner(kubernetes, cluster, serve):
    image = cluster.add_image("cordon-test/impostor", images.with_impostor)
    assert serve(kubernetes.policy()).run("echo ran", image=image).ok()["stdout"] == "ran\n"

    pod = manifest_of(kubernetes, control := secrets.token_hex(8))
    pod["spec"]["containers"][0] |= {"image": image, "command": ["/.cordon/runner"]}
    pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] = "/.cordon"
    cluster.kubectl("create", "--filename=-", input=json.dumps(pod))
    logs = ["logs", control, "--container=sandbox"]
    assert wait_until(lambda: cluster.kubectl(*logs, check=False), 60) == "impostor"
    cluster.kubectl("delete", "pod", control, "--wait=false")


def test_an_images_volume_is_refused_for_having_no_limit(kubernetes, cluster, serve):
    image = cluster.add_image("cordon-test/volume", images.busybox, Volumes={"/data": {}})
    serve(kubernetes.policy()).run("true", image=image).refused(503, "it can write /data")


def test_a_runtime_class_a_selector_and_a_pull_secret_reach_the_pod(kubernetes, cluster, serve):
    cluster.apply("RuntimeClass", "other", "node.k8s.io/v1", handler="other")
    selector = {"kubernetes.io/hostname": "node"}
    policy = kubernetes.policy(
        runtime="other", node_selector=selector, pull_secret="registry", reserved_cpus="0.02"
    )
    server = serve(policy)
    sandbox = server.create()
    [pod] = cluster.pods_of(sandbox.id)
    spec = pod["spec"]
    assert (spec["runtimeClassName"], spec["nodeSelector"]) == ("other", selector)
    assert spec["imagePullSecrets"] == [{"name": "registry"}]
    assert spec["containers"][0]["resources"] == {
        "limits": {"cpu": "1", "memory": "536870912"},
        "requests": {"cpu": "20m", "memory": "536870912"},
    }
    assert server.audit("ready")[0]["image_id"].startswith("sha256:")


def test_a_pod_that_admission_has_added_to_is_refused(kubernetes, cluster, serve):
    namespace, version = cluster.spare_namespace(), "admissionregistration.k8s.io/v1beta1"
    server = serve(kubernetes.policy(namespace=namespace))
    server.run("true").ok()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    patch = """[JSONPatch{op: "add", path: "/spec/containers/0/env",
        value: [{"name": "CLOUD_KEY", "value": "secret"}]}]"""
    spec = {
        "matchConstraints": {
            "resourceRules": [rule | {"resources": ["pods"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        },
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }
    cluster.apply("MutatingAdmissionPolicy", namespace, version, spec=spec)
    cluster.apply(
        "MutatingAdmissionPolicyBinding", namespace, version, spec={"policyName": namespace}
    )
    refusal = wait_until(lambda: (reply := server.run("true")).status != 200 and reply, 60)
    refusal.refused(503, "the cluster changed its pod's env")


@pytest.mark.parametrize(
    "member, change",
    [
        ("containers", '.containers += [.containers[1] + {name: "more"}]'),
        ("initContainers", '.initContainers += [.initContainers[0] + {name: "more"}]'),
        ("volumes", '.volumes += [{name: "more", emptyDir: {}}]'),
        ("envFrom", '.containers[0].envFrom = [{secretRef: {name: "more"}}]'),
        ("volumeMounts", '.containers[0].volumeMounts += [{name: "tmp", mountPath: "/more"}]'),
        ("shareProcessNamespace", ".shareProcessNamespace = true"),
        ("runtimeClassName", "del(.runtimeClassName)"),
    ],
    ids=lambda text: text if text.isalpha() else "",
)
def test_each_change_to_a_pod_is_named(kubernetes, cluster, serve, folder, member, change):
    """Made on the way to the API server, which is quicker than a policy for each."""
    cluster.apply("RuntimeClass", member.lower(), "node.k8s.io/v1", handler="other")
    script = f"""case $* in *create*) jq '.spec |= ({change})' | $real "$@"; exit; esac"""
    kubectl = cluster.wrapped_kubectl(folder, script)
    server = serve(kubernetes.policy(kubectl=kubectl, runtime=member.lower()))
    server.run("true").refused(503, f"changed its pod's {member};")
    wait_until(lambda: not cluster.made_by(server), 30)


def test_a_kept_workspace_is_a_claim_that_goes_with_it(kubernetes, cluster, serve):
    server = serve(kubernetes.policy(**KEPT, storage_class="fast"))
    work = named(server)
    sandbox_id = work.request("GET").ok()["id"]
    owner = work.out("echo kept > file; chmod 600 file; id -u")
    assert "No space" in work.exec("head -c 17M /dev/zero > big")["stderr"]
    work.out("rm big; chmod 0 .")
    release(work)
    [claim] = cluster.claims_of(sandbox_id)
    assert (claim["spec"]["storageClassName"], claim["status"]["phase"]) == ("fast", "Bound")
    assert work.out("id -u; stat -c '%u %a' file; cat file").split() == [
        *owner.split() * 2,
        "600",
        "kept",
    ]
    note = json.loads((server.state_dir / "workspaces" / sandbox_id / "volume.json").read_text())
    assert (note["version"], note["namespace"]) == (1, NAMESPACE)

    release(work)
    server.reload({"profiles": {"default": {"backend": "local"}}})
    work.request("POST", "/exec", {"command": "true"}).refused(503, "made by a kubernetes profile")
    work.request("DELETE").ok()
    wait_until(lambda: not cluster.claims_of(sandbox_id) and not stored(server), 30)


def test_a_claims_files_keep_their_owner_and_their_modes(kubernetes, serve):
    server = serve(kubernetes.policy(**KEPT, user="4001:4002"))
    work = named(server)
    work.out("umask 77; echo kept > file")
    release(work)
    server.reload(kubernetes.policy(**KEPT, user="4003"))
    work.request("POST", "/exec", {"command": "true"}).refused(409, "belong to 4001:4002")
    server.reload(kubernetes.policy(**KEPT))
    assert work.out("id -u; id -g; stat -c %u:%g:%a file") == "4001\n4002\n4001:4002:600\n"
    work.request("DELETE").ok()


def test_a_claim_that_gets_no_volume_is_named(kubernetes, cluster, serve):
    def create(storage_class):
        waits = {"schedule_timeout": "3s", "start_timeout": "8s"}
        server = serve(kubernetes.policy(**KEPT, **waits, storage_class=storage_class))
        return server.request("POST", "/v1/sandboxes", {"name": "work"})

    create("unserved").refused(503, "schedule_timeout: 3s", "claim is cordon-", "storage_class")
    late = {"provisioner": "example.com/none", "volumeBindingMode": "WaitForFirstConsumer"}
    cluster.apply("StorageClass", "unserved-late", "storage.k8s.io/v1", **late)
    create("unserved-late").refused(503, "start_timeout: 8s", "is waiting for its volume")


def test_a_volume_that_is_larger_than_was_asked_for_is_a_gap(kubernetes, serve):
    settings = KEPT | {"storage_class": "rounding"}
    refusal = serve(kubernetes.policy(**settings)).request("POST", "/v1/sandboxes", {"name": "w"})
    refusal.refused(503, "cannot limit disk", "`disk` is 16 MiB", "file system has about 5")
    work = named(serve(kubernetes.policy(**settings | {"disk": "64m"})))
    assert "No space" in work.exec("head -c 65M /dev/zero > big")["stderr"]
    work.request("DELETE").ok()


def test_a_claim_that_has_gone_is_not_made_anew(kubernetes, cluster, serve):
    work = named(serve(kubernetes.policy(**KEPT)))
    release(work)
    cluster.kubectl("delete", "pvc", "cordon-" + work.request("GET").ok()["id"])
    work.request("POST", "/exec", {"command": "true"}).refused(503, "claim cordon-", "is missing")


@pytest.mark.alone
def test_the_server_recovers_from_a_restart_of_the_api_server(kubernetes, cluster, serve):
    server = serve(kubernetes.policy(pool=1))
    sandbox = server.create()
    stream = running_job(sandbox)
    server.wait_for("pool_ready", 1)
    with cluster.without_api_server():
        assert "the API server cannot be asked why" in loss_of(stream)
        server.wait_for("pool_ready", 0)
        server.run("true").refused(503, "connection", "refused")
    assert wait_until(lambda: server.run("echo back").json.get("stdout"), 90) == "back\n"
    wait_until(lambda: not cluster.pods_of(sandbox.id), 60)
    server.wait_for("pool_ready", 1, 90)


@pytest.mark.alone
def test_a_hung_api_server_holds_up_no_other_backend(kubernetes, cluster, serve):
    server = serve({"profiles": {"default": kubernetes.profile(), "local": {"backend": "local"}}})
    pid = cluster.pid_of("kube-apiserver")
    os.kill(pid, signal.SIGSTOP)
    try:
        waiting = server.send("POST", "/v1/run", {"command": "true"})
        wait_until(lambda: children(server.process.pid, "cordon-launch"))
        assert server.run("echo here", profile="local").ok()["stdout"] == "here\n"
        assert waiting.getresponse().status == 503
    finally:
        os.kill(pid, signal.SIGCONT)
    assert server.run("echo back").ok()["stdout"] == "back\n"
