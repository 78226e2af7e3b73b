# A server in a cluster, as packaging/kubernetes/server.yaml starts it.
#
#   kubectl -n cordon create secret generic cordon --save-config --from-file=cordon-0.yaml=kubernetes.yaml
version: 1

listen: ["0.0.0.0:7420"]
state_dir: /var/lib/cordon/state

host:
  max_sandboxes: 96       # within the namespace's quota, so that the rest wait their turn

profiles:
  default:
    backend: kubernetes
    runner_image: localhost/cordon-runner:0.1.0   # where you have pushed it
    images: ["python:3.12-slim"]
    memory: 512m
    pool: 2
    # node_selector: {example.com/pool: sandboxes}
    # teardown: stop      # a named sandbox's /workspace is then a persistent volume claim,
    #                     # and if your volumes start at 1 GiB, needs disk: 1g and memory: 2g

tenants:
  agents:
    keys: []              # the hash from `cordon key new`
    max_sandboxes: 32
