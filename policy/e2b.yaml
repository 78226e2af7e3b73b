# A server for E2B's SDKs. It runs as root; see e2b.md in the manual.
version: 1

listen: ["127.0.0.1:7420"]
state_dir: /var/lib/cordon

profiles:
  default:
    backend: local
    images: ["e2b-base"]  # from the recipe beside this file
    pull: never
    root: writable        # for `user`, and to install packages
    teardown: stop        # for pause()
    retention: 30d
    scratch: disk
    disk: 4g
    tmp: 1g
    memory: 1g
    cpus: 2
    pids: 512
    timeout: 1h           # of a cell
    max_timeout: 24h
    idle: none            # the SDK's own timeout ends a sandbox
    max_lifetime: 24h
    egress: [pypi.org, files.pythonhosted.org, "deb.debian.org:80"]

  quick:                  # Sandbox.create("quick") is three times as fast, and cannot be paused
    backend: local
    images: ["e2b-base"]
    pull: never
    root: writable
    pool: 2
    memory: 2g            # with its files
    cpus: 2
    pids: 512
    timeout: 1h
    max_timeout: 24h
    idle: none
    max_lifetime: 24h

tenants:
  agents:
    profiles: [default, quick]
    keys: []              # the hash of the key
    max_sandboxes: 32
    max_workspaces: 256
