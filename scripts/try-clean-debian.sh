#!/usr/bin/env bash
# usage: scripts/try-clean-debian.sh [--tests] [--root ROOT] DIR [RELEASE]
#
# Follows the README in a new Debian root under DIR, as a user who is not root. The root has Python,
# without its recommended packages. pipx and git are then added, to install from a wheel and from a
# git URL; --tests also adds a C compiler and runs the tests.
# It needs root, and debootstrap unless --root names one from make-debian-root.sh to copy.
set -euo pipefail
tests=false base=
[ "${1:-}" != --tests ] || { tests=true; shift; }
[ "${1:-}" != --root ] || { base=$2; shift 2; }
[ $# -ge 1 ] || { sed -n 2p "$0" | cut -c3- >&2; exit 2; }
root=$(mktemp -d "$(cd "$1" && pwd)/debian.XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
scripts=$(dirname "$0")
if [ -n "$base" ]; then
    cp -a "$base/." "$root"
else
    "$scripts/make-debian-root.sh" "$root" "${2:-stable}"
fi
chmod 755 "$root"
# The working tree, without .git, .venv and the other hidden files at its top.
tar --create --file "$root/tmp/source.tar" --directory "$scripts/.." \
    --exclude='./.*' --exclude=__pycache__ .
chmod 644 "$root/tmp/source.tar"
cp /etc/hosts "$root/etc/"

# All that it takes from this machine is the way to a package index.
variables=(PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/home/user DEBIAN_FRONTEND=noninteractive)
for name in PIP_INDEX_URL UV_DEFAULT_INDEX https_proxy; do
    [ -z "${!name:-}" ] || variables+=("$name=${!name}")
done
if [ -n "${SSL_CERT_FILE:-}" ]; then
    cp "$SSL_CERT_FILE" "$root/etc/index.crt"
    variables+=(SSL_CERT_FILE=/etc/index.crt PIP_CERT=/etc/index.crt)
fi

# The mounts are in a namespace of their own, and end with the command.
as() {
    # shellcheck disable=SC2016 # For the inner shell.
    env -i "${variables[@]}" unshare --mount sh -ec '
        mount --bind "$0" "$0"
        for folder in dev proc sys; do mount --rbind "/$folder" "$0/$folder"; done
        exec chroot --userspec="$1:$1" "$0" sh -ec "$2"' "$root" "$@"
}
add() { as 0 "apt-get update -qq; apt-get install -qq --no-install-recommends $* >/dev/null 2>&1"; }

add python3
as 0 'useradd --create-home --uid 1000 user; rm -f /var/lib/apt/lists/*_*'
# Each command ends by running the doctor, which must find that there is no vLLM.
diagnose() {
    as 1000 "$1 || [ \$? = 1 ]" | tee "$root/report"
    grep -q '^error: vllm-missing' "$root/report"
}
diagnose 'mkdir ~/clone; cd ~/clone; tar -xf /tmp/source.tar; ./install.sh'
diagnose 'cd; .local/bin/vllm-doctor portable; python3 vllm-doctor.pyz'

add pipx git
as 1000 'cd ~/clone; rm ~/.local/bin/vllm-doctor; ~/.local/share/vllm-doctor/uv build --quiet -o ~
    git init --quiet; git add .; git -c user.name=test -c user.email=test@example.com commit -qm Add'
for source in ./'vllm_env_doctor-*.whl' git+file://localhost/home/user/clone; do
    diagnose "cd; pipx install $source; .local/bin/vllm-doctor portable -o - >/dev/null; .local/bin/vllm-doctor"
    as 1000 'pipx uninstall vllm-env-doctor'
done
if $tests; then
    add gcc libc6-dev
    as 1000 'cd ~/clone; scripts/test.sh'
fi
