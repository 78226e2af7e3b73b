# People or services that do not trust each other. Each has a key and sees only its own sandboxes.
# Run the server as root, or as a user who has access to Docker and owns state_dir and
# /run/cordon. Its callers need neither.
version: 1

# The `cordon` command finds this socket by itself. Put a TLS proxy in front of the TCP address
# before other machines use it.
listen: ["unix:/run/cordon/cordon.sock", "127.0.0.1:7420"]
state_dir: /var/lib/cordon
uid_range: 40000-59999    # each sandbox gets its own uid; no account may have one of these
origins: []               # web pages that may call the API, such as "https://app.example.com"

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
  web:
    keys: []              # ["sha256:..."]
    profiles: [default]
    max_sandboxes: 32

  research:
    keys: []
    profiles: [default, large]   # the first is used when a request names none
    max_sandboxes: 4
