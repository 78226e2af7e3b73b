# People or services that do not trust each other. Each sees only its own sandboxes.
# docs/operations.md goes through it step by step.
# Run the server as root, or as a user who has access to Docker and owns state_dir and
# /run/cordon. Its callers need neither.
version: 1

# The `cordon` command finds this socket by itself. Set `tls` before other machines use a TCP
# address.
listen: ["unix:/run/cordon/cordon.sock", "127.0.0.1:7420"]
# tls: {certificate: /etc/cordon/fullchain.pem, key: /etc/cordon/key.pem}
state_dir: /var/lib/cordon   # holds audit.jsonl
uid_range: 40000-59999    # each sandbox gets its own uid; no account may have one of these
origins: []               # web pages that may call the API, such as "https://app.example.com"

# What all tenants together may hold. Beyond it, requests wait their turn. Fit it to the machine.
host:
  max_memory: 24g
  max_cpus: 32

profiles:
  default:
    backend: docker
    images: ["python:3.12-slim", "node:22-slim", "debian:13-slim"]
    pull: missing
    memory: 512m
    cpus: 1
    pids: 128
    timeout: 60s
    max_timeout: 10m
    idle: 15m
    max_lifetime: 8h
    max_stream: 1g

  large:
    backend: docker
    images: ["python:3.12-slim", "gcc:14"]
    memory: 2g
    cpus: 2
    pids: 512
    timeout: 10m
    max_timeout: 1h
    # mounts: [{host: /srv/datasets, path: /data}]   # read-only, and the same for every tenant

# `cordon key new` prints a key and its hash. Until a hash is listed, a tenant cannot get in.
tenants:
  ops:
    uids: [root]          # needs no key on the Unix socket
    admin: true           # metrics, gc, and everyone's sandboxes

  # students:
  #   groups: [students]
  #   per_user: true      # each member is a tenant, with these quotas
  #   max_sandboxes: 2
  #   max_audit: 20m

  web:
    keys: []              # ["sha256:..."]
    profiles: [default]
    max_sandboxes: 16
    max_rate: 200/s

  research:
    keys: []
    profiles: [default, large]   # the first is used when a request names none
    max_sandboxes: 4
    max_memory: 6g
