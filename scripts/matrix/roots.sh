# shellcheck shell=bash
# A Debian sid root, for tracers newer than the host's.

build_sid_root() {
	local root=$1
	# Nothing is synced: a root that a crash interrupts is built again from nothing.
	debootstrap --variant=minbase --keyring="$KEYRING" sid "$root" "$(debian_mirror)"
	printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
	chmod +x "$root/usr/sbin/policy-rc.d"
	echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
	# cpp is for dtrace -C, and mount for the tracefs that DTrace expects.
	DEBIAN_FRONTEND=noninteractive chroot "$root" \
		apt-get install -qy --no-install-recommends bpftrace dtrace cpp mount
	chroot "$root" apt-get clean
}
