#!/usr/bin/env bash
# Tests on the oldest release of everything that pyproject.toml gives a floor, and RLlib, which pins
# that Gymnasium. Give a directory to keep the venv in; by default it is temporary.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=${1:-$(mktemp -d)}
python3 -m venv "$venv"
export PATH="$venv/bin:$PATH" RAY_USAGE_STATS_ENABLED=0
floors=$(grep -oE '"[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/')
pip install --quiet -e ".[train,cluster]" $floors "ray[rllib]" pytest pytest-xdist hypothesis
pytest -q -m "" tests/envs/test_{conformance,interfaces,rendering}.py \
    tests/baselines/test_{sweeps,runs,cli}.py \
    -k "not every_study and not every_baseline and not the_demo"
python examples/rllib_hawks.py
python examples/rllib_ecosystem.py
