#!/bin/sh
# usage: start.sh PYTHON PROGRAM ARGUMENT
#
# Runs on the far side. Finds a Python for the doctor, and has it run PROGRAM, which reads the one
# file from standard input. PYTHON is the value of --python, or empty.
given=$1 program=$2 argument=$3
echo "vllm-doctor has arrived" >&2

try() {
    # -I and -S keep the examined environment's packages and .pth files out of it.
    if "$1" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 10) or "t" in sys.abiflags)' \
        </dev/null >/dev/null 2>&1; then
        exec "$1" -I -S -c "$program" "$argument"
    fi
    ! command -v "$1" >/dev/null 2>&1 || unfit=${unfit:-$1}
}

# Where no environment is active, the only one with vLLM in the usual places is meant.
only_environment() {
    found='' home=${HOME:-/root}
    for parent in / /opt/ /srv/ /app/ /workspace/ /usr/local/ /opt/*/envs/ /opt/*/ /srv/*/ \
        "${home%/}"/ "${home%/}"/*/envs/; do
        for folder in "$parent"* "$parent".venv; do
            [ -x "$folder/bin/python" ] && [ ! -L "$folder" ] && [ "$folder" != "$found" ] || continue
            for package in "$folder"/lib/python3*/site-packages/vllm-[0-9]*-info; do
                [ -e "$package" ] || continue
                [ -z "$found" ] || return 1
                found=$folder
                break
            done
        done
    done
    [ -n "$found" ]
}

unfit=
if [ -n "$given" ]; then
    [ ! -d "$given" ] || try "$given/bin/python"
    case ${given##*/} in python*) [ -d "$given" ] || try "$given" ;; esac
elif [ -n "${VIRTUAL_ENV:-${CONDA_PREFIX:-}}" ]; then
    try "${VIRTUAL_ENV:-$CONDA_PREFIX}/bin/python"
elif vllm=$(command -v vllm); then
    try "${vllm%/*}/python3"
elif only_environment; then
    try "$found/bin/python"
fi
for name in python3 python python3.15 python3.14 python3.13 python3.12 python3.11 python3.10; do
    try "$name"
done
if [ -n "$unfit" ]; then
    echo "vllm-doctor: it has no Python from 3.10 to run the doctor with; $unfit is older, or does not start" >&2
else
    echo "vllm-doctor: it has no Python on PATH; if there is one elsewhere, name it with --python" >&2
fi
exit 2
