"""The commands that Cordon is measured beside. Each function gives an action to time."""

import json
import os
import shutil

from rig.host import cordon

TRIVIAL = ["sh", "-c", "true"]
# These say what runs, or are the engine's defaults, or are what --rm does.
NEEDS_NO_FLAG = {"Mounts", "Privileged", "AutoRemove"}


def spawning(program, *arguments):
    """Not through subprocess, whose own work would be a large part of a floor."""
    path, argv = shutil.which(program), [program, *arguments]
    variables = {"PATH": "/usr/bin:/bin"}

    def spawn():
        _, status = os.waitpid(os.posix_spawn(path, argv, variables), 0)
        assert status == 0, f"{argv} ended with {os.waitstatus_to_exitcode(status)}"

    return spawn


def plain_busybox():
    return spawning("busybox", *TRIVIAL)


def plain_shell():
    return spawning(*TRIVIAL)


def bubblewrap():
    flags = ["--unshare-all", "--die-with-parent", "--ro-bind", "/usr", "/usr"]
    for name in ["bin", "lib", "lib64"]:
        flags += ["--symlink", f"usr/{name}", f"/{name}"]
    flags += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    return spawning("bwrap", *flags, *TRIVIAL)


def with_one_cgroup_version(command):
    """crun refuses a host that mounts both, so there each sample starts where one is hidden."""
    if not os.path.ismount("/sys/fs/cgroup/unified"):
        return spawning(*command)
    return spawning(
        "unshare", "-m", "sh", "-c", 'umount /sys/fs/cgroup/unified; exec "$@"', "sh", *command
    )


def docker_exec(engine, sandbox):
    return spawning(*engine.command, "exec", f"cordon-{sandbox.id}", *TRIVIAL)


def hardening_flags(container):
    """What Cordon asks of the engine, as flags.

    The command has no flag for NetworkDisabled, only --network=none. It also keeps the engine's
    seccomp filter alone, where Cordon's runner adds a tighter one.
    """
    host = dict(container["HostConfig"])
    flags = [f"--user={container['User']}", "--no-healthcheck"]
    for key, flag in [
        ("ReadonlyRootfs", "read-only"),
        ("Init", "init"),
        ("NetworkMode", "network"),
        ("IpcMode", "ipc"),
        ("CgroupnsMode", "cgroupns"),
        ("Memory", "memory"),
        ("MemorySwap", "memory-swap"),
        ("CpuPeriod", "cpu-period"),
        ("CpuQuota", "cpu-quota"),
        ("PidsLimit", "pids-limit"),
    ]:
        flags.append(f"--{flag}={host.pop(key)}".lower())
    flags += [f"--cap-drop={name}" for name in host.pop("CapDrop")]
    flags += [f"--security-opt={option}" for option in host.pop("SecurityOpt")]
    flags += ["--ulimit={Name}={Soft}:{Hard}".format(**limit) for limit in host.pop("Ulimits")]
    flags += [f"--tmpfs={path}:{options}" for path, options in host.pop("Tmpfs").items()]
    flags.append(f"--log-driver={host.pop('LogConfig')['Type']}")
    assert host.keys() <= NEEDS_NO_FLAG, (
        f"docker run needs a flag for {host.keys() - NEEDS_NO_FLAG}"
    )
    return flags


def docker_run(run, server):
    """Hardened as the server's own containers are, so that the two cannot drift apart."""
    plan = cordon("run", "--policy", server.policy_path, "--dry-run", "--", "true")
    assert plan.returncode == 0, plan.stderr
    flags = hardening_flags(json.loads(plan.stdout)["launch"]["container"])
    command = [*run.engine.command, "run", "--rm", "--pull=never", *flags]
    return spawning(*command, run.busybox_image, *TRIVIAL)
