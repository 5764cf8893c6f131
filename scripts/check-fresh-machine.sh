#!/bin/bash
# Runs Make targets on a clone of HEAD, in a new Debian root that has only git and make.
# usage: check-fresh-machine.sh SUITE [TARGET...]    The targets default to demo and test.
set -euo pipefail
shopt -s inherit_errexit

scripts=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/matrix/debian.sh
source "$scripts/matrix/debian.sh"

(($#)) || die "usage: ${0##*/} SUITE [TARGET...]"
((EUID == 0)) || die "run this as root; debootstrap needs it"
suite=$1
shift
(($#)) || set -- demo test

root=$(mktemp -d -t lwlockstat-fresh.XXXXXX)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include=git,make --keyring="$KEYRING" \
	"$suite" "$root" "$(debian_mirror)" >/dev/null
git -c safe.directory='*' clone --quiet --no-hardlinks "$scripts/.." "$root/checkout"
# The root reaches its packages the way that the host does.
for file in /etc/hosts /usr/local/share/ca-certificates; do
	[[ ! -e $file ]] || cp --recursive --dereference --parents "$file" "$root"
done

# The mounts vanish with their namespace. The root is a mount point of its own because tests
# make further namespaces, which needs one.
# shellcheck disable=SC2016 # the inner shell expands these
unshare --mount sh -ec '
	root=$1
	shift
	mount --bind "$root" "$root"
	for directory in dev proc sys; do
		mount --rbind "/$directory" "$root/$directory"
	done
	exec chroot "$root" env -u TMPDIR LANG=C.UTF-8 make -C /checkout "$@"' sh "$root" "$@"
