#!/bin/sh
# usage: scripts/make-debian-root.sh DIR [RELEASE]
#
# Makes a minimal Debian root in DIR, for try-clean-debian.sh and try-images.sh. RELEASE is by
# default that of the images' base. It needs root and debootstrap.
set -eu
[ $# -ge 1 ] || { sed -n 2p "$0" | cut -c3- >&2; exit 2; }
release=${2:-$(sed -n 's/^ARG BASE_IMAGE=.*:\([a-z]*\)-.*/\1/p' "$(dirname "$0")/../docker/cu121/Dockerfile")}
debootstrap --variant=minbase "$release" "$1" >/dev/null
rm -f "$1"/var/cache/apt/archives/*.deb "$1"/var/lib/apt/lists/*_*
