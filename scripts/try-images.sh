#!/usr/bin/env bash
# usage: scripts/try-images.sh [--stand-in] DIR [small|cu121|cu128|cu130]...
#
# Builds each image with `vllm-doctor docker --build`, runs tests/containers in it, and deletes it
# before the next. `small` is an image of a tiny vLLM. A real one needs 45 GB free in DIR,
# which holds a container store of its own: yours is not touched.
#
# It needs buildah, podman and runc. --stand-in is for a machine that reaches no registry: as
# root, debootstrap makes the base, and it goes by the real one's name in that store.
set -euo pipefail
stand_in=false
[ "${1:-}" != --stand-in ] || { stand_in=true; shift; }
[ $# -ge 1 ] || { sed -n 2p "$0" | cut -c3- >&2; exit 2; }
mkdir -p "$1"
work=$(mktemp -d "$(cd "$1" && pwd)/images.XXXXXX")
shift
[ $# -ge 1 ] || set -- small cu121 cu128 cu130
cd "$(dirname "$0")/.."

# podman takes a run folder of 50 characters at the most.
run=$(mktemp -d /tmp/images.XXXXXX)
export CONTAINERS_STORAGE_CONF=$work/storage.conf CONTAINERS_CONF=$work/containers.conf
printf '[storage]\ndriver = "overlay"\ngraphroot = "%s"\nrunroot = "%s"\n' \
    "$work/store" "$run" >"$CONTAINERS_STORAGE_CONF"
# These let it all run inside another container.
cat >"$CONTAINERS_CONF" <<END
[containers]
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=4096:4096"]
[engine]
runtime = "runc"
tmp_dir = "$run/podman"
image_copy_tmp_dir = "$work"
END
export BUILDAH_ISOLATION=chroot

forget() {
    podman rm --all --force --time 0 >/dev/null
    buildah rm --all >/dev/null
    buildah rmi --all --force >/dev/null
    # Where buildah keeps the build's cache mount.
    rm -rf "$work/tmp"
}
trap 'forget; ! mountpoint -q "$work/store/overlay" || umount "$work/store/overlay"; rm -rf "$work" "$run"' EXIT

scripts/test.sh --version >/dev/null
base=$(.venv/bin/python -c 'from doctor.image.stack import BASE_IMAGE; print(BASE_IMAGE)')
if $stand_in; then
    release=${base#*:}
    debootstrap --variant=minbase "${release%%-*}" "$work/base" >"$work/debootstrap.log"
    rm -f "$work"/base/var/cache/apt/archives/*.deb "$work"/base/var/lib/apt/lists/*_*
fi

for name; do
    mkdir -p "$work/tmp"
    if $stand_in; then
        container=$(buildah from scratch)
        buildah add --quiet "$container" "$work/base" / >/dev/null
        TMPDIR=$work/tmp buildah commit --quiet --rm "$container" "$base" >/dev/null
    fi
    tests=tests/containers/test_targets.py
    [ "$name" != small ] || tests=tests/containers/test_small.py
    TMPDIR=$work/tmp VLLM_DOCTOR_IMAGE=$name .venv/bin/python -m pytest "$tests" -rP --show-capture=stdout
    forget
done
