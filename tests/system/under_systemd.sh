#!/usr/bin/env bash
# For test_in_guest.py, as root of a VM that it throws away. Each check runs, whatever fails.
test -e /src/image.tar || exit 2
echo 0 >/sys/fs/cgroup/init.scope/cgroup.procs
cd /
PATH=/src/project/build/bin:$PATH
failures=0

# expect NAME PATTERN COMMAND...
expect() {
	local said
	said=$("${@:3}" 2>&1)
	# shellcheck disable=SC2053
	[[ $said == $2 ]] && echo "ok: $1" && return
	echo "FAILED: $1: $said"
	failures=$((failures + 1))
}

as_ada() {
	setpriv --reuid=ada --regid=ada --init-groups env HOME=/src/ada USER=ada \
		XDG_RUNTIME_DIR=/run/user/1000 "$@"
}

# cgroup_of_server WHO MANAGER DELEGATE
cgroup_of_server() {
	local unit=delegate-$3.service socket=/tmp/$1-$3.sock
	echo "{version: 1, listen: ['unix:$socket'], state_dir: /src/ada/$1-$3," \
		"profiles: {default: {backend: local}}}" >/src/policy
	[[ $1 != env ]] || sed -i s,/src/ada/,/src/, /src/policy
	$1 systemd-run "$2" --quiet --unit="$unit" -p Delegate="$3" \
		"$(command -v cordon)" serve --policy /src/policy
	until [[ -S $socket ]] || ! $1 systemctl "$2" --quiet is-active "$unit"; do sleep 1; done
	$1 env CORDON_URL="unix:$socket" cordon status >/dev/null
	cat "/proc/$($1 systemctl "$2" show -P MainPID "$unit")/cgroup"
	$1 systemctl "$2" stop "$unit"
}

# node_under_unit SED-SCRIPT: makes a node for KVM, as a VM's launcher does, under the packaged unit.
node_under_unit() {
	sed -e '/^Requires=/d; /^Restart=/d' -e "$1" \
		-e 's|^ExecStart=.*|Type=oneshot\nExecStart=mknod /tmp/kvm c 10 232|' \
		/src/project/packaging/system/cordon.service >/run/systemd/system/node.service
	systemctl daemon-reload
	systemctl start node.service 2>/dev/null && echo made || echo refused
}

use_runtime() {
	printf '[engine]\nruntime = "%s"\n' "$1" >/etc/containers/containers.conf
}

# shellcheck disable=SC2016 # It is for the shell in the sandbox.
limits=(sh -c 'cd /sys/fs/cgroup; echo $(cat cpu.max memory.max)')
own_files=(--mount /src/ada/work:/work:rw sh -c 'touch /work/made; cat /sys/fs/cgroup/memory.max')

chmod 755 /src
useradd --uid 1000 --create-home --home-dir /src/ada ada
as_ada mkdir -m 700 /src/ada/work
mkdir -p /etc/systemd/system/user@.service.d /src/containers /var/lib/containers /var/tmp
mount --bind /src/containers /var/lib/containers
printf '[Service]\nDelegate=\nDelegate=memory pids\n' >/etc/systemd/system/user@.service.d/no-cpu.conf
systemctl daemon-reload
systemctl start user@1000.service

expect 'a delegated service' '*/delegate-yes.service/server' cgroup_of_server env --system yes
expect 'another service' '*/cordon-*.scope/server' cgroup_of_server env --system no
expect "a user's delegated service" '*/delegate-yes.service/server' cgroup_of_server as_ada --user yes
expect "a user's other service" '*/cordon-*.scope/server' cgroup_of_server as_ada --user no

[[ -e /dev/kvm ]] || mknod /dev/kvm c 10 232
expect 'a unit that lacks the right to a node' refused node_under_unit 's/kvm rwm/kvm rw/'
expect 'the packaged unit' made node_under_unit ''

podman import --quiet /src/image.tar test >/dev/null
# The newest crun is built with neither systemd nor eBPF, so it cannot use cgroup v2.
for runtime in /src/newest/bin/runc /usr/bin/crun; do
	use_runtime $runtime
	expect "Podman with $runtime" '12000 100000 67108864' \
		cordon run --backend podman:test --cpus 0.125 --memory 64m "${limits[@]}"
done

as_ada podman import --quiet /src/image.tar test >/dev/null
expect 'rootless Podman with no CPU controller' '*cannot limit cpus*67108864' \
	as_ada cordon run --backend podman:test --memory 64m "${own_files[@]}"
expect 'the same, with a CPU limit asked for' '*cannot limit cpus*nothing was run*' \
	as_ada cordon run --backend podman:test --cpus 1 true

export DOCKER_HOST=unix:///run/remapped.sock
systemd-run --quiet -p Type=notify dockerd --bridge=none --iptables=false \
	--data-root=/src/docker --userns-remap=ada --host=$DOCKER_HOST
docker import /src/image.tar test >/dev/null
expect 'userns-remap' '*Read-only file system*67108864' cordon run --image test --memory 64m \
	sh -c 'mkdir /sys/fs/cgroup/own 2>&1; cat /sys/fs/cgroup/memory.max'

export DOCKER_HOST=unix:///run/user/1000/docker.sock
as_ada systemd-run --user --quiet -p Type=notify -p NotifyAccess=all -p Delegate=yes \
	-E PATH=/usr/sbin:/usr/bin rootlesskit --copy-up=/etc --copy-up=/run --propagation=rslave \
	sh -c 'rm -f /run/docker /run/containerd; exec dockerd --bridge=none --iptables=false'
as_ada docker import /src/image.tar test >/dev/null
expect 'rootless Docker' '*67108864' as_ada cordon run --image test --memory 64m "${own_files[@]}"

((failures == 0)) && echo 'all is well'
