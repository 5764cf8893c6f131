#!/bin/busybox sh
# shellcheck shell=dash
# The first process of a test guest. It makes the host's files its root, with changes kept in
# memory, and runs the script `run` of the one writable share. tests/support/vm.py starts it.
set -e
/bin/busybox --install -s /bin
trap 'poweroff -f' EXIT

while read -r module; do
	insmod "$module"
done </modules

options=trans=virtio,version=9p2000.L,msize=512000
mkdir /host /changes /guest
mount -t 9p -o "$options,ro,cache=loose" host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /guest

cd /guest
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t debugfs debugfs sys/kernel/debug
mount -t tracefs tracefs sys/kernel/tracing
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t devtmpfs devtmpfs dev
mkdir dev/shm dev/pts
mount -t tmpfs shm dev/shm
mount -t devpts devpts dev/pts
ln -s /proc/self/fd dev/fd
mount -t tmpfs run run
# Servers are copied to TMPDIR, and uprobes on old kernels need a plain file system there.
mkdir run/tmp run/exchange
chmod 1777 run/tmp
mount -t 9p -o "$options" exchange run/exchange
ip link set lo up

exec switch_root /guest /bin/sh /run/exchange/run
