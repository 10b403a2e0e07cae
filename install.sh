#!/bin/sh
# Installs vllm-doctor in an environment of its own, then runs it with the arguments given.
# Needs a shell and Python 3, and no root. Run it again to upgrade or to repair.
#
#   VLLM_DOCTOR_HOME    where it is installed (default: ~/.local/share/vllm-doctor)
#   VLLM_DOCTOR_BIN     where the command goes (default: ~/.local/bin)
#   VLLM_DOCTOR_SOURCE  a folder, wheel or git+ URL to install (default: this script's folder)
#
# With --target, --vllm or --lock it goes on to build that vLLM, by vllm-doctor fix.
# With --print-uv it only makes sure of uv, and prints its path.
#
# In a folder that `vllm-doctor lock --wheelhouse` filled, it uses no network. It takes the doctor
# and uv from there, and with no command goes on to build that folder's vLLM.
set -eu

home=${VLLM_DOCTOR_HOME:-${XDG_DATA_HOME:-$HOME/.local/share}/vllm-doctor}
bin=${VLLM_DOCTOR_BIN:-$HOME/.local/bin}
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
scratch='' own_wheels=''
! grep -qs '^# about: vllm-doctor itself' "$here/vllm-doctor/requirements.txt" || own_wheels=$here/vllm-doctor

say() { printf 'install.sh: %s\n' "$*" >&2; }
fail() { say "$*"; exit 2; }
clean_up() { [ -z "$scratch" ] || rm -rf "$scratch"; scratch=; }
trap clean_up EXIT
trap 'exit 130' INT TERM

# Unpacks a package into $scratch/debian. That needs no root, given a private copy of the lists.
fetch_deb() {
    command -v apt-get >/dev/null || return 1
    package=$1
    mkdir -p "$scratch/lists/partial" "$scratch/cache/archives/partial"
    set -- -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache"
    (
        cd "$scratch" &&
            { apt-get -qq download "$package" 2>/dev/null ||
                { apt-get "$@" update; apt-get "$@" download "$package"; }; } &&
            dpkg-deb --extract "$package"_*.deb debian
    ) >&2
}

# Sets pip_path to a folder or wheel that holds pip, or to nothing if Python has its own.
find_pip() {
    pip_path=
    "$python" -m pip --version >/dev/null 2>&1 && return
    pip_path=$("$python" -c 'import ensurepip, glob
print(glob.glob(ensurepip.__path__[0] + "/_bundled/pip-*.whl")[0])' 2>/dev/null) && return
    if "$python" -m venv "$scratch/venv" >/dev/null 2>&1; then
        python=$scratch/venv/bin/python
        return
    fi
    # Debian and Ubuntu ship Python with neither pip nor ensurepip.
    fetch_deb python3-pip-whl || fail "found neither uv nor pip. Install either one and run this again"
    for pip_path in "$scratch"/debian/usr/share/python-wheels/pip-*.whl; do :; done
    [ -f /etc/ssl/certs/ca-certificates.crt ] || lend_pip_certificates
}

# Debian's pip does not start without that file, which a minimal system lacks. uv has its own.
lend_pip_certificates() {
    fetch_deb ca-certificates || fail "pip needs the package ca-certificates"
    cat "$scratch"/debian/usr/share/ca-certificates/mozilla/*.crt >"$scratch/roots.crt"
    "$python" -m zipfile -e "$pip_path" "$scratch/pip"
    pip_path=$scratch/pip
    printf '\ndef where():\n    return __file__.rpartition("/pip/pip/")[0] + "/roots.crt"\n' \
        >>"$pip_path/pip/_vendor/certifi/__init__.py"
}

# uv comes through pip, so that pip's mirror, proxy and certificate settings apply.
find_uv() {
    uv=$(command -v uv) && return
    uv=$home/uv
    "$uv" --version >/dev/null 2>&1 && return
    python=$(command -v python3 || command -v python) || fail "Python 3 is needed, and is not on PATH"
    say "fetching uv"
    scratch=$(mktemp -d)
    find_pip
    PYTHONPATH=$pip_path PIP_REQUIRE_VIRTUALENV=0 PIP_USER=0 PIP_ROOT_USER_ACTION=ignore \
        "$python" -m pip install --quiet --disable-pip-version-check --only-binary :all: \
        --target "$scratch/uv" uv >&2 || fail "pip could not fetch uv"
    mv -f "$scratch/uv/bin/uv" "$uv"
    clean_up
}

# Sets python to the version that the wheelhouse is for.
find_wheelhouse_python() {
    machine=$(sed -n 's/^# machine: \([a-z0-9_]*\).*/\1/p' "$own_wheels/requirements.txt")
    [ "$machine" = "$(uname -m)" ] || fail "these wheels are for $machine, and this is $(uname -m)"
    version=$(sed -n 's/^# python: \([0-9.]*\).*/\1/p' "$own_wheels/requirements.txt")
    for python in "python$version" python3 python "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/$version".*/bin/python \
        "${XDG_DATA_HOME:-${HOME:-}/.local/share}/uv/python/cpython-$version".*/bin/python; do
        if is_that_python "$python"; then
            python=$("$python" -I -S -c 'import os, sys; print(os.path.realpath(sys.executable))')
            return
        fi
    done
    fail "these wheels are for Python $version, which is not on PATH. Install it, or fill the folder again with --python-version"
}

is_that_python() {
    [ "$("$1" -I -S -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$version" ]
}

unpack_uv() {
    uv=$home/uv
    scratch=$(mktemp -d)
    for wheel in "$own_wheels"/uv-*.whl; do :; done
    "$python" -I -S -m zipfile -e "$wheel" "$scratch" 2>/dev/null ||
        fail "$wheel is missing or damaged; copy it again"
    mv -f "$scratch"/uv-*.data/scripts/uv "$uv"
    chmod +x "$uv"
    clean_up
}

# uv does not read pip's settings.
inherit_pip_index() {
    [ -z "${UV_DEFAULT_INDEX:-}${UV_INDEX_URL:-}" ] || return 0
    index=${PIP_INDEX_URL:-$(python3 -m pip config get global.index-url 2>/dev/null)} || return 0
    [ -z "$index" ] || export UV_DEFAULT_INDEX="$index"
}

quoted() { printf "'%s'" "$(printf '%s' "$1" | sed "s/'/'\\\\''/g")"; }

make_venv() {
    [ ! -e "$home/venv" ] || [ -f "$home/venv/pyvenv.cfg" ] || fail "$home/venv is not a venv"
    rm -rf "$home/venv"
    "$uv" venv --quiet --no-project --python "$1" "$home/venv" ||
        fail "found no Python 3.10 or newer, and uv could not fetch one"
}

install_from_source() {
    source=${VLLM_DOCTOR_SOURCE:-$here}
    [ -n "${VLLM_DOCTOR_SOURCE:-}" ] || [ -f "$source/doctor/__init__.py" ] ||
        fail "run this from a clone of vllm-doctor, or set VLLM_DOCTOR_SOURCE"
    inherit_pip_index
    "$home/venv/bin/python" -I -c '' 2>/dev/null || make_venv '>=3.10'
    "$uv" pip install --quiet --python "$home/venv/bin/python" --compile-bytecode \
        --reinstall-package vllm-env-doctor "$source" || fail "uv could not install $source"
}

install_from_wheelhouse() {
    is_that_python "$home/venv/bin/python" || make_venv "$python"
    # From that folder, since uv splits a path at its commas.
    cd "$own_wheels"
    "$uv" pip sync --quiet --python "$home/venv/bin/python" --compile-bytecode --no-config --no-cache \
        --offline --no-index --find-links . --require-hashes --reinstall-package vllm-env-doctor \
        requirements.txt || fail "a wheel in $own_wheels is missing or damaged; copy that folder again"
}

install_doctor() {
    # These are for the environment to be examined.
    unset PYTHONHOME PYTHONPATH VIRTUAL_ENV CONDA_PREFIX
    say "installing into $home"
    if [ -n "$own_wheels" ]; then install_from_wheelhouse; else install_from_source; fi
    # -I keeps PYTHONPATH, PYTHONHOME and the working directory away from the doctor's own Python.
    printf '#!/bin/sh\nexec %s -I -m doctor "$@"\n' "$(quoted "$home/venv/bin/python")" >"$home/run.new"
    chmod +x "$home/run.new"
    mv -f "$home/run.new" "$home/vllm-doctor"
}

link_command() {
    link=$bin/vllm-doctor
    if [ "$(readlink "$link" 2>/dev/null)" != "$home/vllm-doctor" ]; then
        if [ -e "$link" ] || [ -L "$link" ]; then
            say "$link is something else and was left alone; run $home/vllm-doctor"
            return
        fi
        if ! { mkdir -p "$bin" && ln -s "$home/vllm-doctor" "$link"; }; then
            say "could not create $link; run $home/vllm-doctor"
            return
        fi
    fi
    case :$PATH: in *:"$bin":*) ;; *) say "add $bin to PATH to run it as vllm-doctor" ;; esac
}

mkdir -p "$home" || fail "cannot create $home; set VLLM_DOCTOR_HOME to a folder that you can write"
home=$(CDPATH='' cd -- "$home" && pwd)
if [ -n "$own_wheels" ]; then
    find_wheelhouse_python
    unpack_uv
else
    find_uv
fi
if [ "${1:-}" = --print-uv ]; then
    printf '%s\n' "$uv"
    exit
fi
(install_doctor)
link_command
case ${own_wheels:+wheelhouse}:${1:--} in
*:--version | *:--help | *:-h) ;;
wheelhouse:-*)
    exec "$home/vllm-doctor" fix --yes-if-new --lock "$here/requirements.txt" --find-links "$here" \
        --offline "$@"
    ;;
esac
# A stack named with no command is one to build.
case ${1:-} in
-*) for word; do
    case $word in
    --target | --target=* | --vllm | --vllm=* | --lock | --lock=*)
        exec "$home/vllm-doctor" fix --yes-if-new "$@"
        ;;
    esac
done ;;
esac
exec "$home/vllm-doctor" "$@"
