#!/usr/bin/env bash
# Sets up .venv, then runs the linters and the tests on all three backends.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

[ -d .venv ] || "python$(<.python-version)" -m venv .venv
source .venv/bin/activate
pip install --quiet uv
uv pip install --quiet --editable ".[test]"
# Only their networks are compared with ours, and those need no torchaudio.
uv pip install --quiet --no-deps diffwave==0.1.7 speechbrain==1.1.2
unset PYTHONDONTWRITEBYTECODE  # Or each process that a test starts compiles the backends anew.

ruff check .
ruff format --check .
mypy
lint-imports --no-cache

# Most of the time goes into compiling, on one core, so the backends run side by side.
export OMP_NUM_THREADS=1
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
run() {
    local niceness=3
    [ "$1" != torch ] || niceness=1
    [ "$1" != tensorflow ] || niceness=0  # In step with their work, so that they end together.
    KERAS_BACKEND=$1 nice -n $niceness pytest --quiet --durations=15 -p no:cacheprovider "${@:2}" >"$logs/$1" 2>&1 || touch "$logs/failed"
}
run tensorflow "$@" &
run jax "$@" &
run torch "$@" &
wait
for backend in tensorflow jax torch; do
    echo "== $backend"
    cat "$logs/$backend"
done
[ ! -e "$logs/failed" ]
