# One person on their own machine, with room for a real build.
#
#   cordon serve --policy policy/laptop.yaml
#   cordon run --policy policy/laptop.yaml --profile container -- python3 -V
#
# `cordon run` and `cordon serve` use the same limits when they are given no policy.
version: 1

# There are no tenants, so no key is needed, and only the account that starts the server can call it.
listen: ["127.0.0.1:7420"]

profiles:
  # This machine's own programs, from a read-only /usr. Needs no Docker and no image.
  default:
    backend: local
    memory: 4g            # files in /workspace, /tmp and HOME (up to 2.5g) count towards it
    cpus: 8
    pids: 1024
    open_files: 8192
    timeout: 1h
    max_timeout: 24h
    idle: 1h
    max_stream: 1t
    # To work on a project in place:
    # mounts: [{host: /home/me/project, path: /workspace, writable: true}]
    # Where the limits cannot be applied, jobs are refused. To run without them:
    # allow_unenforced: [memory, cpus, pids]

  container:
    backend: docker       # or local, which runs the same images with no Docker
    images: ["python:3.12-slim", "*"]   # the first is the default; the star allows any other
    memory: 4g
    cpus: 8
    pids: 1024
    open_files: 8192
    timeout: 1h
    max_timeout: 24h
    idle: 1h
    max_stream: 1t
