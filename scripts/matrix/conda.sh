# shellcheck shell=bash
# Installs conda-forge's packages. Source debian.sh first.

# conda_create DIRECTORY PACKAGE...
conda_create() {
	local directory=$1
	shift
	command -v micromamba >/dev/null ||
		die "install micromamba, which Debian does not package, in /usr/local/bin"
	# Links into the package cache would share one inode between installations.
	micromamba create --yes --quiet --always-copy --root-prefix "$CACHE/conda" \
		--prefix "$directory" --override-channels --channel conda-forge "$@"
}
