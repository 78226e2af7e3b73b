# A CI host. The agent's account holds a key and has no access to Docker.
#
#   cordon ci run --image gcc:14 --artifact dist -- make test
version: 1

listen: ["unix:/run/cordon/cordon.sock"]
state_dir: /var/lib/cordon

profiles:
  default:
    backend: docker       # or local, which runs the same images with no Docker
    # root: writable      # on local: steps can install packages, within `disk`
    # A digest pins an image: "gcc@sha256:...". A final star allows a namespace or a set of tags.
    images: ["gcc:14", "python:*", "node:*", "registry.example.com/ci/*"]
    pull: missing
    # registry_auth: /etc/cordon/registries.json   # a Docker config file with `auths`
    memory: 4g
    cpus: 4
    pids: 1024
    open_files: 8192
    disk: 2g              # /workspace, which counts as memory
    tmp: 512m             # /tmp, with HOME and its caches
    timeout: 1h
    max_timeout: 1h
    idle: 10m             # clears up after an agent that died between two steps
    max_lifetime: 3h
    env: {CI: "true"}
    env_allow: []         # names to pass on from the server's own environment

tenants:
  agent:
    keys: []              # the hash from `cordon key new`
    max_sandboxes: 4      # four builds at once take up to 16 GiB
