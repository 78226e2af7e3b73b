# The system's server, as it is installed. Root and the members of the group `cordon` can call it,
# over the Unix socket alone. Jobs have no network and none of the host's files.
# See cordon-policy(5). After a change, run: systemctl reload cordon
version: 1

listen: ["unix:/run/cordon/cordon.sock"]
state_dir: /var/lib/cordon

host:
  max_sandboxes: 32

profiles:
  default:                # this machine's programs; it needs no Docker
    backend: local
    memory: 1g
    cpus: 2
    pids: 512
    timeout: 1h
  images:                 # chosen with --profile images; it needs no Docker either
    backend: local
    images: ["debian:*", "alpine:*", "gcc:*", "golang:*", "node:*", "python:*", "rust:*"]
    memory: 2g
    cpus: 2
    pids: 1024
    timeout: 1h
    # root: writable      # for apt-get install
  docker:                 # chosen with --profile docker
    backend: docker       # or local, which runs the same images with no Docker
    images: ["debian:*", "alpine:*", "gcc:*", "golang:*", "node:*", "python:*", "rust:*"]
    memory: 2g
    cpus: 2
    pids: 1024
    timeout: 1h
    # egress: [pypi.org, files.pythonhosted.org]

tenants:
  root:
    uids: [0]
    admin: true
    profiles: [default, images, docker]
    max_sandboxes: 8
  users:
    groups: [cordon]
    per_user: true        # each member has these quotas, and sees only their own sandboxes
    profiles: [default, images, docker]
    max_sandboxes: 4
    max_audit: 50m
