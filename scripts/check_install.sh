#!/usr/bin/env bash
# Installs a wheel, and then the committed tree by its git URL, and runs the demo from each,
# outside the checkout. The dependencies come from the Python environment that is active.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$root" source
pip wheel --quiet --no-deps --wheel-dir . ./source
for source in ./kerasgen-*.whl "git+file://$root"; do
    pip install --quiet --no-deps --target site "$source"
    export PYTHONPATH="$work/site"
    python -c "import kerasgen_presets as p; assert p.__file__.startswith('$work/site')"
    site/bin/kerasgen demo --backend jax
    test -s demo/demo.wav -a -s demo/demo.png
    rm -r site demo
done
