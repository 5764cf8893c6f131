#!/bin/bash
# Records and reports with the archive, in a root that has only glibc 2.28 and BusyBox.
# usage: check-archive.sh ARCHIVE
set -euo pipefail
shopt -s inherit_errexit

checkout=$(realpath "$(dirname "$(realpath "$0")")/../..")
# shellcheck source=scripts/matrix/debian.sh
source "$checkout/scripts/matrix/debian.sh"
# shellcheck source=scripts/matrix/conda.sh
source "$checkout/scripts/matrix/conda.sh"

(($# == 1)) || die "usage: ${0##*/} ARCHIVE"
((EUID == 0)) || die "run this as root; it attaches probes"
[[ $(uname -m) == x86_64 ]] || die "this check needs an x86-64 host"
"$checkout/scripts/setup.sh" matrix

work=$(mktemp -d -t lwlockstat-bare.XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root
mkdir -p "$root"/{bin,dev,etc,lib64,proc,sys,tmp,"any place"}
conda_create "$work/conda" sysroot_linux-64=2.28
glibc=$work/conda/x86_64-conda-linux-gnu/sysroot/lib64
cp -L "$glibc"/{ld-linux-x86-64,libc,libdl,libm,libnss_files,libpthread,libresolv,librt,libutil}.so.? "$root/lib64"
cp /bin/busybox "$root/bin"
echo root:x:0:0::/tmp:/bin/sh >"$root/etc/passwd"
chroot "$root" /bin/busybox --install -s /bin
tar --extract --file "$1" --directory "$root/any place" --strip-components=1
ln -s "/any place/bin/lwlockstat" "$root/bin"

# The mounts vanish with their namespace, and the new network namespace is empty.
cat >"$work/enter" <<'END'
root=$1
shift
for directory in dev proc sys; do
	mount --rbind "/$directory" "$root/$directory"
done
exec chroot "$root" /bin/env -i PATH=/bin "$@"
END
chroot "$root" /lib64/libc.so.6 | sed -n 1p
cd "$checkout"
.venv/bin/python -B -m tests.release.use_archive unshare --mount --net sh -e "$work/enter" "$root" \
	lwlockstat
