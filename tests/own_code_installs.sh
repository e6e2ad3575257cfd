#!/usr/bin/env bash
# Runs, resumes and reloads the game and rule of docs/your-own.md from a script, a notebook, an
# installed package and `pip install --user`. The argument is a Python interpreter outside any venv.
set -euo pipefail
python=${1:?"usage: $0 PYTHON"}
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export NUMBA_CACHE_DIR="$scratch/kernels" PYTHONUSERBASE="$scratch/user_base"

"$python" -m venv venv
venv/bin/pip install --quiet "$root" nbclient ipykernel
venv/bin/python "$root/tests/own_code_installs.py" "$root/docs/your-own.md"

# Each stage is a new process.
run_stages() {
    echo "== $1"
    for stage in run resume reload; do
        STAGE=$stage OUTPUT_DIRECTORY="$scratch/output/$1" "${@:2}"
    done
}

run_stages script venv/bin/python script.py
run_stages notebook venv/bin/jupyter execute notebook.ipynb

venv/bin/pip install --quiet ./package
run_stages package venv/bin/python import_package.py

"$python" -m pip install --quiet --user --break-system-packages --no-warn-script-location \
    "$root" ./package
"$python" -c "import os, lab; assert lab.__file__.startswith(os.environ['PYTHONUSERBASE'])"
run_stages user "$python" import_package.py

for setup in notebook package user; do
    cmp output/script/sweep/sweep.csv "output/$setup/sweep/sweep.csv"
    cmp output/script/evolution/generations.csv "output/$setup/evolution/generations.csv"
done
echo "$("$python" --version): all four setups run, resume, reload and agree"
