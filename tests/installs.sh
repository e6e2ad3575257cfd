#!/usr/bin/env bash
# `rlmg demo` from a wheel, an sdist and a git URL of the last commit. Each has a clean venv outside
# the checkout, with no torch, no display and a read-only site-packages. Arguments go to the demo.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
cd "$scratch"
unset DISPLAY WAYLAND_DISPLAY

python3 -m venv builder
builder/bin/pip install --quiet build
builder/bin/python -m build --outdir dist "$root" >/dev/null

for source in dist/*.whl dist/*.tar.gz "git+file://$root"; do
    echo "== $source"
    home=$(mktemp -d "$scratch/user.XXXX")
    python3 -m venv "$home/venv"
    "$home/venv/bin/pip" install --quiet "$source"
    "$home/venv/bin/python" -c "import importlib.util as u; assert not u.find_spec('torch')"
    chmod -R a-w "$home/venv"
    touch "$home/installed"
    (cd "$home" && XDG_CACHE_HOME="$home/cache" PYTHONDONTWRITEBYTECODE=1 venv/bin/rlmg demo "$@")
    # Root ignores permissions, so check as well that nothing was written there.
    test -z "$(find "$home/venv" -newer "$home/installed" -print -quit)"
done
