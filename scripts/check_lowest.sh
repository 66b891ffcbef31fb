#!/usr/bin/env bash
# Runs the tests of files, presets and the command with the lowest version of each dependency that
# pyproject.toml allows. Those lie over the active environment, which supplies PyTorch, pytest and uv.
set -euo pipefail
cd "$(dirname "$0")/.."
lowest=$(mktemp -d)
trap 'rm -rf "$lowest"' EXIT

pins=$(python -c "
import tomllib
print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'])" | sed 's/>=/==/g')
# shellcheck disable=SC2086
uv pip install --quiet --no-deps --target "$lowest" $pins
unset PYTHONDONTWRITEBYTECODE
export PYTHONPATH=$lowest KERAS_BACKEND=torch OMP_NUM_THREADS=1
pytest --quiet -p no:cacheprovider \
    tests/audio/test_files.py tests/data/test_folders.py tests/data/test_deep_pictures.py \
    tests/zoo/test_zoo.py tests/zoo/test_hub.py tests/runs/test_resuming.py tests/test_cli.py "$@"
