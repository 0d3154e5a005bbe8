#!/usr/bin/env bash
# Install this checkout on a node, into ~/tunekit-env.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
environment=$HOME/tunekit-env

[ -x "$environment/bin/pip" ] || python3 -m venv "$environment"
"$environment/bin/pip" install --quiet --constraint "$checkout/cluster/versions.txt" "${checkout}[cluster]"

# Ray's launcher runs its commands in login shells.
line='export PATH="$HOME/tunekit-env/bin:$PATH"'
grep -qsF "$line" ~/.bashrc || echo "$line" >>~/.bashrc
