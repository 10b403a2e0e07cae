#!/bin/sh
# usage: install-doctor.sh SOURCE VENV
# Installs the doctor's files as they are, with no build and no index.
set -eu
source=$1 venv=$2
site=$("$venv/bin/python" -I -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
cp -R "$source/doctor" "$site/"
# An installed doctor has its locks inside, and a checkout beside it.
[ -d "$site/doctor/lockfiles" ] || cp -R "$source/lockfiles" "$site/doctor/"
ln -s "$site/doctor/image/inside" "$venv/inside"
ln -s "$site/doctor/repair/cuda" "$venv/cuda"
printf '#!%s -I\nfrom doctor.cli.main import run\nrun()\n' "$venv/bin/python" >"$venv/bin/vllm-doctor"
"$venv/bin/python" -I -m compileall -q "$site/doctor"
# The context's own modes depend on whose umask wrote it.
chmod -R a+rX "$site/doctor"
chmod 755 "$venv/bin/vllm-doctor" "$venv/inside/entrypoint.sh"
