"""`./dev cluster up|down`, which keep a link to the cluster's directory where they are told."""

import sys
from pathlib import Path

from rig.engine import NoEngine
from rig.kubernetes.cluster import IMAGE, Cluster, new_cluster

USE = """\
The cluster is up, with a network of its own that only this kubectl can reach. As a server:
  export PATH={link}/bin:$PATH KUBECONFIG={link}/broker.yaml
  unshare --mount
  mount --bind {link}/bin /usr/local/sbin
  build/bin/cordon run --backend=kubernetes --image={image} --runner-image={runner} -- uname -n
As its administrator:
  kubectl --kubeconfig={link}/admin.yaml get pods --all-namespaces"""


def down(link):
    if link.exists():
        Cluster(link.resolve()).dismantle()
    link.unlink(missing_ok=True)


def up(link):
    if not Cluster(link).holder:
        down(link)
        link.symlink_to(new_cluster().directory)
    print(USE.format(link=link, image=IMAGE, runner=Cluster(link).runner_image))


try:
    {"up": up, "down": down}[sys.argv[1]](Path(sys.argv[2]))
except NoEngine as reason:
    sys.exit(f"dev: {reason}")
