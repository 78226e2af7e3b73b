"""The cluster's processes, their settings, and the namespaces that keep them off the host."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from rig.engine import NoEngine
from rig.host import (
    IS_ROOT,
    ROOT,
    all_pids,
    cgroups_named,
    children,
    is_alive,
    kill_if_there,
    link_of,
    proc_text,
    wait_until,
)

PROGRAMS = (ROOT / "build/tools/kubernetes").resolve()
ADDRESS = "10.200.0.1"
PAUSE = "cordon-test/pause"
NAMESPACES = ["--net", "--mount", "--pid", "--uts"]

# The API server has the service's address too, since there is no kube-proxy to lead pods to it.
# The kubelet insists on three of the kernel's settings, and gets plain files in their place.
PREPARE = f"""
    ip link set lo up
    ip address add 10.96.0.1/32 dev lo
    ip link add node type veth peer name nowhere
    ip address add {ADDRESS}/24 dev node
    ip link set node up
    ip link set nowhere up
    hostname node
    mount -t tmpfs tmpfs /run
    mkdir lib logs
    for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
        echo "${{setting#*=}}" > "$(basename "$setting")"
        mount --bind "$(basename "$setting")" "/proc/sys/${{setting%=*}}"
    done
    mount --bind lib /var/lib
    mount --bind logs /var/log
    mount --make-rshared /
    openssl genrsa -out accounts.key 2048
    touch prepared
    exec env --ignore-signal=CHLD sleep infinity
"""

CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{pause}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "{directory}/cni"
    conf_dir = "{directory}/cni"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.other]
    runtime_type = "io.containerd.runc.v2"
"""

# These plugins ignore NetworkPolicy. This one stands in for a plugin that heeds deny-all, and in
# one namespace only, so that the tests have both kinds of cluster.
DENY_ALL = """#!/bin/sh
case $CNI_COMMAND:$CNI_ARGS in
VERSION:*) echo '{"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}'; exit ;;
ADD:*K8S_POD_NAME=witness-*) ;;
ADD:*K8S_POD_NAMESPACE=cordon-sandboxes*)
    nsenter --net="$CNI_NETNS" nft 'add table inet deny
        add chain inet deny out { type filter hook output priority 0; }
        add rule inet deny out oifname != "lo" drop' </dev/null || exit ;;
DEL:* | CHECK:*) exit ;;
esac
jq .prevResult
"""

NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "ipam": {
                "type": "host-local",
                "subnet": "10.201.0.0/16",
                "routes": [{"dst": "0.0.0.0/0"}],
            },
        },
        {"type": "deny-all"},
    ],
}

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    "featureGates": {"KubeletInUserNamespace": True},
    "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "singleProcessOOMKill": True,
    "volumePluginDir": "/var/lib/plugins",
    "volumeStatsAggPeriod": "5s",
}


def kubeconfig(token):
    cluster = {"server": f"https://{ADDRESS}", "insecure-skip-tls-verify": True}
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
    )


class Node:
    """All of its state is in the directory, so any process can take it up."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.cgroup = self.directory.name

    @property
    def holder(self):
        """The first process of its namespaces; None once that has gone."""
        path = self.directory / "holder"
        pid, namespace = path.read_text().split() if path.exists() else (0, None)
        return int(pid) if link_of(pid, "ns/pid") == namespace and is_alive(pid) else None

    def inside(self, *command):
        return ["nsenter", f"--target={self.holder}", *NAMESPACES, "--wd", *command]

    def detach(self, name, command, **options):
        path = f"{PROGRAMS}/bin:{os.environ['PATH']}"
        with (self.directory / f"{name}.log").open("a") as log:
            return subprocess.Popen(
                command,
                cwd=self.directory,
                env={"PATH": path, "PYTHONPATH": str(ROOT / "tests")},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )

    def commands(self):
        as_admin = "--kubeconfig=admin.yaml --leader-elect=false --secure-port=0"
        return {
            "etcd": "etcd --data-dir=/run/etcd",
            "containerd": "containerd --config=containerd.toml",
            "kube-apiserver": f"""kube-apiserver --etcd-servers=http://127.0.0.1:2379
                --advertise-address={ADDRESS} --secure-port=443 --cert-dir=certificates
                --service-cluster-ip-range=10.96.0.0/24 --token-auth-file=tokens
                --authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP
                --service-account-issuer=test --service-account-key-file=accounts.key
                --service-account-signing-key-file=accounts.key
                --feature-gates=MutatingAdmissionPolicy=true
                --runtime-config=admissionregistration.k8s.io/v1beta1""",
            "kube-scheduler": f"kube-scheduler {as_admin}",
            "kube-controller-manager": f"""kube-controller-manager {as_admin}
                --root-ca-file=certificates/apiserver.crt""",
            "kubelet": f"kubelet --config=kubelet.yaml --kubeconfig=admin.yaml --node-ip={ADDRESS}",
            "provisioner": f"{sys.executable} -m rig.kubernetes.provisioner",
        }

    def start(self, *names):
        """As the first process's children: it cannot end while a parent outside has to reap."""
        for name in names:
            self.detach(
                name, self.inside("setsid", "--fork", *self.commands()[name].split())
            ).wait()

    def start_proxy(self):
        """It listens on the host's loopback, and runs in the cluster."""
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            (self.directory / "proxy").write_text(f"http://127.0.0.1:{listener.getsockname()[1]}\n")
            program = [sys.executable, "-m", "rig.kubernetes.proxy", str(listener.fileno())]
            command = self.inside("setsid", "--fork", *program, ADDRESS, "443")
            self.detach("proxy", command, pass_fds=[listener.fileno()]).wait()

    def processes(self):
        """The pods' too."""
        cgroup, namespace = f"/{self.cgroup}/", link_of(self.holder, "ns/pid")
        return [
            pid
            for pid in all_pids()
            if cgroup in proc_text(pid, "cgroup") or link_of(pid, "ns/pid") == (namespace or None)
        ]

    def pid_of(self, name):
        [pid] = [p for p in self.processes() if proc_text(p, "cmdline").startswith(f"{name}\0")]
        return pid

    def write_settings(self):
        token = secrets.token_hex()
        (self.directory / "cni").mkdir()
        (self.directory / "bin").mkdir()
        for name in ["ptp", "host-local", "loopback"]:
            (self.directory / "cni" / name).symlink_to(PROGRAMS / "lib/cni" / name)
        files = {
            "tokens": f"{token},admin,admin,system:masters\n",
            "admin.yaml": kubeconfig(token),
            "containerd.toml": CONTAINERD.format(pause=PAUSE, directory=self.directory),
            "kubelet.yaml": json.dumps(KUBELET | {"cgroupRoot": f"/{self.cgroup}"}),
            "cni/pods.conflist": json.dumps(NETWORK),
            "cni/deny-all": DENY_ALL,
            "bin/kubectl": "#!/bin/sh\n"
            f"export KUBECACHEDIR={self.directory}/cache\n"
            # Under a server it has no capabilities, and so cannot enter the cluster's network.
            "if grep -q '^CapEff:.0*$' /proc/self/status; then\n"
            f"  read -r HTTPS_PROXY < {self.directory}/proxy; export HTTPS_PROXY\n"
            "  unset NO_PROXY no_proxy\n"
            f'  exec {PROGRAMS}/bin/kubectl "$@"\n'
            "fi\n"
            f'exec nsenter --net=/proc/{self.holder}/ns/net {PROGRAMS}/bin/kubectl "$@"\n',
        }
        for name, text in files.items():
            (self.directory / name).write_text(text)
            (self.directory / name).chmod(0o700)

    def prepare(self):
        if not IS_ROOT:
            raise NoEngine("a cluster needs root")
        for program in [PROGRAMS / "bin/kubelet", "containerd", "ctr", "runc", "nft"]:
            if not shutil.which(program):
                raise NoEngine(f"there is no {program}")
        namespaces = ["unshare", *NAMESPACES, "--fork", "--mount-proc"]
        outer = self.detach("holder", [*namespaces, "sh", "-ec", PREPARE])
        wait_until(lambda: (self.directory / "prepared").exists() or outer.poll() is not None, 30)
        if outer.poll() is not None:
            raise NoEngine("a cluster needs namespaces: " + self.last_words("holder"))
        [holder] = children(outer.pid)
        (self.directory / "holder").write_text(f"{holder} {link_of(holder, 'ns/pid')}")
        for top in re.findall(r"(/sys/fs/cgroup\S*) cgroup", proc_text("self", "mounts")):
            Path(top, self.cgroup).mkdir(exist_ok=True)
        self.write_settings()

    def last_words(self, name, size=600):
        return (self.directory / f"{name}.log").read_text()[-size:]

    def dismantle(self):
        """With the first process go all the others, and the mounts, and so the loop devices."""
        if holder := self.holder:
            kill_if_there(holder)
            wait_until(lambda: not is_alive(holder), 60)
        for top in cgroups_named(self.cgroup):
            for path, _, _ in os.walk(top, topdown=False):
                os.rmdir(path)
        shutil.rmtree(self.directory)
