#!/usr/bin/env bash
# Install this checkout on a node, into ~/tunekit-env: setup.sh head|worker
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
environment=$HOME/tunekit-env

pip() { "$environment/bin/python" -m pip --disable-pip-version-check "$@"; }

[ -x "$environment/bin/python" ] || python3 -m venv "$environment"
# Workers get the checkout from the head, perhaps weeks later, and install what the head has.
if [ "$1" = head ]; then
  pip install --quiet --constraint "$checkout/cluster/versions.txt" "${checkout}[cluster]"
  pip list --format freeze --exclude tunekit >"$checkout/cluster/on-the-head.txt"
else
  pip install --quiet --constraint "$checkout/cluster/on-the-head.txt" "${checkout}[cluster]"
fi

# Ray's launcher runs its commands in login shells.
line='export PATH="$HOME/tunekit-env/bin:$PATH"'
grep -qsF "$line" ~/.bashrc || echo "$line" >>~/.bashrc
