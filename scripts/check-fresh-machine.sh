#!/bin/bash
# Runs Make targets on a clone of HEAD, in a new Debian root that has only git and make.
# usage: check-fresh-machine.sh [--sudo] SUITE [TARGET...]
# The targets default to demo and test. --sudo adds sudo, and runs them as an ordinary user.
set -euo pipefail
shopt -s inherit_errexit

scripts=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/matrix/debian.sh
source "$scripts/matrix/debian.sh"

user=root packages=git,make
if [[ ${1:-} == --sudo ]]; then
	user=developer packages+=,sudo
	shift
fi
(($#)) || die "usage: ${0##*/} [--sudo] SUITE [TARGET...]"
((EUID == 0)) || die "run this as root; debootstrap needs it"
suite=$1
shift
(($#)) || set -- demo test
"$scripts/setup.sh" matrix

root=$(mktemp -d -t lwlockstat-fresh.XXXXXX)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include="$packages" --keyring="$KEYRING" \
	"$suite" "$root" "$(debian_mirror)" >/dev/null
git -c safe.directory='*' clone --quiet --no-hardlinks "$scripts/.." "$root/checkout"
# The root reaches its packages the way that the host does.
for file in /etc/hosts /usr/local/share/ca-certificates; do
	[[ ! -e $file ]] || cp --recursive --dereference --parents "$file" "$root"
done
if [[ $user != root ]]; then
	chroot "$root" useradd --create-home "$user"
	chroot "$root" chown -R "$user:" /checkout
	echo "$user ALL=(ALL) NOPASSWD: ALL" >"$root/etc/sudoers.d/$user"
fi

# The mounts vanish with their namespace. The root is a mount point of its own because tests
# make further namespaces, which needs one.
# shellcheck disable=SC2016 # the inner shell expands these
unshare --mount sh -ec '
	root=$1 user=$2
	shift 2
	mount --bind "$root" "$root"
	for directory in dev proc sys; do
		mount --rbind "/$directory" "$root/$directory"
	done
	exec chroot "$root" env -u TMPDIR LANG=C.UTF-8 \
		runuser -u "$user" -- make -C /checkout "$@"' sh "$root" "$user" "$@"
