#!/usr/bin/env bash
# usage: scripts/try-images.sh [--root ROOT] DIR [small|cu121|cu128|cu130]...
#
# Builds each image with `vllm-doctor docker --build`, runs tests/containers in it, and deletes it
# before the next. `small` is an image of a tiny vLLM. A real one needs 45 GB free in DIR,
# which holds a container store of its own: yours is not touched.
#
# It needs buildah, podman and runc. --root is for a machine that reaches no registry: a root from
# make-debian-root.sh then replaces the base image, under that image's name in the store.
set -euo pipefail
root=
[ "${1:-}" != --root ] || { root=$(cd "$2" && pwd); shift 2; }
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

for name; do
    mkdir -p "$work/tmp"
    if [ -n "$root" ]; then
        container=$(buildah from scratch)
        buildah add --quiet "$container" "$root" / >/dev/null
        TMPDIR=$work/tmp buildah commit --quiet --rm "$container" "$base" >/dev/null
    fi
    tests=(tests/containers/test_targets.py)
    [ "$name" != small ] || tests=(tests/containers/test_{small,remote_containers}.py)
    TMPDIR=$work/tmp VLLM_DOCTOR_IMAGE=$name .venv/bin/python -m pytest "${tests[@]}" --durations=3 -rP --show-capture=stdout
    forget
done
