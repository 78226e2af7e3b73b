"""The cluster as its administrator has it, with the manifests applied."""

import contextlib
import hashlib
import io
import json
import secrets
import subprocess
import tarfile
import tempfile

from rig import images
from rig.engine import NoEngine
from rig.host import BUILD, ROOT, is_alive, kill_if_there, wait_until
from rig.kubernetes.node import PAUSE, Node, kubeconfig

MANIFESTS = ROOT / "packaging/kubernetes"
NAMESPACE = "cordon-sandboxes"
# The same again, where the network plugin ignores NetworkPolicy.
OPEN_NAMESPACE = "open-sandboxes"
IMAGE = "cordon-test/debian"


def write_image(file, name, fill, config):
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        fill(tar)
    layers = ["sha256:" + hashlib.sha256(layer.getbuffer()).hexdigest()]
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    image = {"architecture": architecture, "os": "linux", "config": config}
    image["rootfs"] = {"type": "layers", "diff_ids": layers}
    manifest = [{"Config": "config", "RepoTags": [f"{name}:latest"], "Layers": ["layer"]}]
    with tarfile.open(fileobj=file, mode="w") as tar:
        images.add_bytes(tar, "layer", layer.getvalue())
        images.add_bytes(tar, "config", json.dumps(image).encode())
        images.add_bytes(tar, "manifest.json", json.dumps(manifest).encode())


class Cluster(Node):
    @property
    def env(self):
        """For a broker: it finds kubectl, and holds the manifests' role."""
        return {
            "TEST_PROGRAMS": f"{self.directory}/bin",
            "KUBECONFIG": str(self.directory / "broker.yaml"),
        }

    @property
    def runner_image(self):
        with tarfile.open(BUILD / "cordon-runner.tar") as tar:
            return json.load(tar.extractfile("manifest.json"))[0]["RepoTags"][0]

    @property
    def settings(self):
        return {
            "kubectl": str(self.directory / "bin/kubectl"),
            "kubeconfig": self.env["KUBECONFIG"],
            "runner_image": self.runner_image,
            "images": [IMAGE, "cordon-test/*"],
            "pull": "never",
        }

    def command(self, user="admin"):
        config = f"--kubeconfig={self.directory}/{user}.yaml"
        return [str(self.directory / "bin/kubectl"), config, f"--namespace={NAMESPACE}"]

    def wrapped_kubectl(self, folder, script):
        """One that first runs the script, in which $real is the real one."""
        path = folder / "kubectl"
        path.write_text(
            f'#!/bin/sh\nreal={self.directory}/bin/kubectl\n{script}\nexec $real "$@"\n'
        )
        path.chmod(0o755)
        return str(path)

    def kubectl(self, *args, check=True, **options):
        done = subprocess.run(
            [*self.command(), *args], capture_output=True, text=True, timeout=120, **options
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip() if done.returncode == 0 else None

    def get(self, kind, *args):
        return json.loads(self.kubectl("get", kind, "--output=json", *args))["items"]

    def pods_of(self, sandbox_id):
        return self.get("pods", "--all-namespaces", f"--selector=cordon.sandbox={sandbox_id}")

    def containers_of(self, sandbox_id):
        return [pod["metadata"]["name"] for pod in self.pods_of(sandbox_id)]

    def claims_of(self, sandbox_id):
        return self.get("pvc", f"--selector=cordon.sandbox={sandbox_id}")

    def made_by(self, server):
        return self.get("pods", "--all-namespaces", f"--selector=cordon.server={server.id}")

    def image_id(self, name):
        """The digest of its configuration, under which containerd lists it too."""
        listing = subprocess.check_output(
            self.inside("ctr", "-n=k8s.io", "images", "ls"), text=True
        )
        rows = [line.split() for line in listing.splitlines()]
        [digest] = {row[2] for row in rows if row[0] == f"docker.io/{name}:latest"}
        [id_] = [row[0] for row in rows if row[2] == digest and row[0].startswith("sha256:")]
        return id_

    def pod_of(self, sandbox):
        [name] = self.containers_of(sandbox.id)
        return name

    def apply(self, kind, name, version="v1", **fields):
        thing = {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | fields
        self.kubectl("apply", "--filename=-", input=json.dumps(thing))

    def witnesses(self, namespace):
        """Their addresses, once they are ready."""
        place = f"--namespace={namespace}"
        self.kubectl("rollout", "status", "deployment/witness", place, "--timeout=100s")
        pods = self.get("pods", place, "--selector=cordon.role=witness")
        return [pod["status"]["podIP"] for pod in pods]

    def witness(self, namespace):
        return self.witnesses(namespace)[0]

    @contextlib.contextmanager
    def filtering(self, rule):
        """With one rule of nftables on all that passes between pods."""
        table = f"ip test_{secrets.token_hex(4)}"
        chain = f"chain pods {{ type filter hook forward priority 0; {rule}; }}"
        subprocess.run(self.inside("nft", f"table {table} {{ {chain}; }}"), check=True)
        try:
            yield
        finally:
            subprocess.run(self.inside("nft", f"delete table {table}"), check=True)

    def load(self, file):
        command = self.inside("ctr", "--namespace=k8s.io", "images", "import", "-")
        subprocess.run(command, stdin=file, stdout=subprocess.DEVNULL, check=True)

    def add_image(self, name, fill, **config):
        with tempfile.TemporaryFile() as file:
            write_image(file, name, fill, config)
            file.seek(0)
            self.load(file)
        return name

    def add_namespace(self, name, *files):
        for file in ["namespace.yaml", "role.yaml", *files]:
            self.kubectl(
                "apply",
                "--namespace=",
                "--filename=-",
                input=(MANIFESTS / file).read_text().replace(NAMESPACE, name),
            )
        self.wait_for("get", "serviceaccount/default", f"--namespace={name}")
        self.wait_for("get", "quota", f"--namespace={name}", "-ojsonpath={.items[0].status.used}")

    def spare_namespace(self, *files):
        """One for a test to spoil. Without network.yaml it has no witness and no NetworkPolicy."""
        name = f"test-{secrets.token_hex(4)}"
        self.add_namespace(name, *files)
        return name

    def wait_for(self, *args, seconds=120):
        wait_until(lambda: self.kubectl(*args, check=False), seconds)

    def wait_for_api_server(self):
        self.wait_for("get", "--raw=/readyz")

    @contextlib.contextmanager
    def without_api_server(self):
        pid = self.pid_of("kube-apiserver")
        kill_if_there(pid)
        wait_until(lambda: not is_alive(pid))
        try:
            yield
        finally:
            self.start("kube-apiserver")
            self.wait_for_api_server()

    def boot(self):
        self.prepare()
        self.start_proxy()
        self.start("etcd", "containerd", "kube-apiserver")
        wait_until(lambda: "successfully booted" in self.last_words("containerd", 1 << 20), 60)
        self.add_image(PAUSE, images.busybox, Entrypoint=["/bin/sleep", "2000000000"])
        self.add_image(IMAGE, images.debian)
        with (BUILD / "cordon-runner.tar").open("rb") as file:
            self.load(file)
        self.wait_for_api_server()
        self.start("kube-scheduler", "kube-controller-manager", "kubelet", "provisioner")
        for name in [NAMESPACE, OPEN_NAMESPACE]:
            self.add_namespace(name, "network.yaml")
        token = self.kubectl("create", "token", "cordon", "--namespace=cordon", "--duration=720h")
        (self.directory / "broker.yaml").touch(0o600)
        (self.directory / "broker.yaml").write_text(kubeconfig(token))
        ready = ["rollout", "status", "deployment/witness", "--timeout=100s"]
        for name in [NAMESPACE, OPEN_NAMESPACE]:
            if not self.kubectl(*ready, f"--namespace={name}", check=False):
                raise NoEngine("no pod starts: " + self.last_words("kubelet"))


def new_cluster():
    # Not in /tmp, which may be a tmpfs, where containerd cannot unpack an image.
    cluster = Cluster(tempfile.mkdtemp(prefix="cordon-cluster-", dir="/var/tmp"))
    try:
        cluster.boot()
    except BaseException:
        cluster.dismantle()
        raise
    return cluster


@contextlib.contextmanager
def private_cluster():
    cluster = new_cluster()
    try:
        yield cluster
    finally:
        cluster.dismantle()
