#!/bin/sh
# The archive's bin/lwlockstat. -I keeps the host's Python settings and packages out.
self=$(readlink -f "$0") || exit
exec "${self%/*/*}/python/bin/python" -I -B -m lwlockstat_cli "$@"
