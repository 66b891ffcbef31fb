#!/usr/bin/env bash
# Tries every bundled preset in two new environments: Keras and NumPy with JAX, and with PyTorch.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cd "$root"
for backend in jax torch; do
    "python$(<.python-version)" -m venv "$work/$backend"
    "$work/$backend/bin/pip" install --quiet keras numpy "$backend"
    "$work/$backend/bin/pip" install --quiet --no-deps "$root"
    KERAS_BACKEND=$backend "$work/$backend/bin/python" "$root/scripts/check_minimal.py" "$@"
done
