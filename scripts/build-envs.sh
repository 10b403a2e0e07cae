#!/bin/sh
# Builds the real environments that tests/real and the benchmark examine.
#
# usage: scripts/build-envs.sh FOLDER [NAME...]
#
# Each venv takes about 8 GB. Put FOLDER on the disk of uv's cache, and they share their files.
# PYTHON picks their interpreter. conda needs micromamba, mamba or conda.
set -eu
all="healthy wrong-torch drifted shadowed stale-nvjitlink previous newest conda"
[ $# -ge 1 ] || { echo "usage: $0 FOLDER [NAME...]; the names are: $all no-preload release-V" >&2; exit 2; }
root=$(cd "$(dirname "$0")/.." && pwd)
uv=$(VLLM_DOCTOR_HOME=$root/.tools "$root/install.sh" --print-uv)
mkdir -p "$1"
cd "$1"
shift

add() { target=$1; shift; "$uv" pip install --quiet --python "$target" "$@"; }
# Triton 3.2 imports setuptools, which before Python 3.12 nothing asks for.
venv() { "$uv" venv --quiet --no-project --python "${PYTHON:->=3.11,<3.13}" "$1"; add "$@" setuptools; }

recipe() {
    case $1 in
    healthy) venv "$1" vllm==0.8.5.post1 --exclude-newer 2025-05-04 ;;
    wrong-torch)
        venv "$1" vllm==0.8.5.post1 --exclude-newer 2025-05-04
        add "$1" torch==2.7.0
        ;;
    drifted) venv "$1" vllm==0.8.5.post1 ;;
    previous) venv "$1" vllm==0.34.0 ;;
    newest) venv "$1" vllm==0.35.0 ;;
    # torch 2.5.1, which does not preload nvJitLink.
    no-preload) venv "$1" vllm==0.7.3 --exclude-newer 2025-02-27 ;;
    # Any release, with the dependencies of its day. scripts/test.sh installs this doctor.
    release-*)
        venv "$1"
        "$root/.venv/bin/vllm-doctor" lock --python "./$1" --vllm "${1#release-}" -o "$1/lock.txt"
        add "$1" --requirements "$1/lock.txt"
        ;;
    # A directory to run the healthy one from: vllm/ without its extensions, as in a checkout.
    shadowed)
        (build healthy)
        mkdir "$1"
        cp -R healthy/lib/python*/site-packages/vllm "$1"
        find "$1" -name '*.so' -delete
        ;;
    # A library for LD_LIBRARY_PATH.
    stale-nvjitlink)
        "$uv" pip install --quiet --target "$1" nvidia-nvjitlink-cu12==12.1.105
        ;;
    conda)
        conda=$(command -v micromamba || command -v mamba || command -v conda) ||
            { echo "conda needs micromamba, mamba or conda" >&2; exit 2; }
        "$conda" create --quiet --yes --prefix "$PWD/$1" --channel conda-forge python=3.12 pip
        ;;
    *) echo "no environment is called $1" >&2; exit 2 ;;
    esac
}

build() {
    [ ! -f "$1.built" ] || return 0
    # Only what an interrupted run of this script left behind is removed.
    [ ! -e "$1" ] || [ -f "$1.building" ] || { echo "$PWD/$1 is in the way" >&2; exit 2; }
    rm -rf "./$1"
    echo "building $1" >&2
    touch "$1.building"
    recipe "$1"
    mv "$1.building" "$1.built"
}

# shellcheck disable=SC2086 # A list of words.
[ $# -gt 0 ] || set -- $all
for name; do
    build "$name"
done
