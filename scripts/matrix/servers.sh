# shellcheck shell=bash
# The matrix's servers. Each runs straight from the host, with its programs in DIRECTORY/bin.

build_conda_server() {
	conda_create "$1" "postgresql=$2"
}

# conda-forge's servers keep their symbol table, unlike most packaged ones.
build_stripped_server() {
	build_conda_server "$@"
	strip "$1/bin/postgres"
}

build_debian_server() {
	local directory=$1 major=$2 suite=$3 libraries
	local programs=("postgresql-$major" "postgresql-client-$major")
	# JIT's libraries are larger than all the rest.
	mapfile -t libraries < <(suite_apt "$suite" apt-cache depends "${programs[@]}" |
		awk '$1 == "Depends:" && $2 ~ /^(lib|zlib)/ && $2 !~ /llvm|perl/ { print $2 }')
	mapfile -t libraries < <(with_dependencies "$suite" "${libraries[@]}" | grep -E '^(lib|zlib)')
	unpack_packages "$suite" "$directory" "${programs[@]}" "postgresql-server-dev-$major" \
		"${libraries[@]}"
	ln -s "usr/lib/postgresql/$major/bin" "$directory/bin"
	use_own_libraries "$directory" "$directory"/bin/*
}

# Starting a program through the suite's loader would make that loader its /proc/PID/exe.
use_own_libraries() {
	local directory=$1 triplet program loader
	shift
	triplet=$(cc -dumpmachine)
	local path=$directory/usr/lib/$triplet:$directory/lib/$triplet
	loader=$(find "$directory" -path "*/$triplet/ld-linux*" -print -quit)
	for program; do
		[[ $(head -c 4 "$program") == $'\x7fELF' ]] || continue
		patchelf --set-interpreter "$loader" "$program"
		# Unlike a RUNPATH, an RPATH also serves the libraries' own dependencies.
		patchelf --force-rpath --set-rpath "$path" "$program"
	done
}

build_patched_server() {
	local directory=$1 major=$2 suite=$3
	shift 3
	local options=(--debian "$suite" --major "$major" --prefix "$directory")
	[[ ${directory##*/} != unpatched-* ]] || options+=(--no-patch)
	"$SCRIPTS/build-patched-server.sh" "${options[@]}" \
		${LWLOCKSTAT_CHECK_PATCHES:+--check} -- \
		--with-openssl --without-icu --without-readline --without-zlib \
		CFLAGS='-O2 -pipe -fno-omit-frame-pointer' "$@"
}

# Only read by the disassembler; it never runs.
build_arm64_binary() {
	local directory=$1
	unpack_packages bookworm:arm64 "$directory/package" postgresql-15
	mv "$directory/package/usr/lib/postgresql/15/bin/postgres" "$directory"
	rm -r "$directory/package"
}
