# An agent builds and runs containers in a VM that has its own Docker. This is what
# `cordon mcp --deploy` does with no policy. Put your project and your uid below, then:
#
#   cordon vm-image build
#   cordon mcp --policy policy/deploy.yaml
version: 1

profiles:
  default:
    backend: vm
    docker: true          # and so the docker_ tools
    # With no KVM. It is slow, and QEMU does not promise that the guest stays in.
    # emulation: fallback
    memory: 2g
    cpus: 2
    pids: 1024
    open_files: 8192
    disk: 10g             # images, containers and volumes
    timeout: 1h
    max_timeout: 24h
    idle: 1h
    max_lifetime: none
    max_stream: 1t
    user: 1000
    mounts: [{host: /home/me/project, path: /workspace, writable: true}]
    egress: [public]      # any public address, so the project can be sent anywhere
    ports: 1024-65535     # on 127.0.0.1
