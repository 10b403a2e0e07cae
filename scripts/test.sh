#!/bin/sh
# Sets up .venv and runs the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
command -v cc >/dev/null || { echo "The tests need a C compiler (cc)." >&2; exit 2; }
uv=$(VLLM_DOCTOR_HOME=$PWD/.tools ./install.sh --print-uv)
.venv/bin/python -c '' 2>/dev/null || "$uv" venv --quiet --clear --no-project --python '>=3.10' .venv
"$uv" pip install --quiet --python .venv --compile-bytecode --editable . --group test
exec .venv/bin/python -m pytest --numprocesses auto --dist worksteal "$@"
