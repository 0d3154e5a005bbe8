#!/usr/bin/env bash
# Install this checkout on a node, into ~/tunekit-env: setup.sh head|worker
# If it is cut off at any point, running it again completes the work.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
environment=$HOME/tunekit-env
versions=$checkout/cluster/on-the-head.txt

pip() { "$environment/bin/python" -m pip --disable-pip-version-check "$@"; }

# A run that lost its connection may still be at work, or another node that has the same home.
exec 9>"$environment.lock"
flock 9

# pip writes INSTALLER after a package's other files, but takes one without it for installed too.
# Names that begin with a tilde are what it was about to delete.
shopt -s nullglob
for record in "$environment"/lib/python*/site-packages/*.dist-info; do
  [ -e "$record/INSTALLER" ] || rm -r "$record"
done
rm -rf "$environment"/lib/python*/site-packages/~*

pip show pip >/dev/null 2>&1 || python3 -m venv "$environment"
# Workers get the checkout from the head, perhaps weeks later, and install what the head has.
if [ "$1" = head ]; then
  pip install --quiet --constraint "$checkout/cluster/versions.txt" "${checkout}[cluster]"
  pip list --format freeze --exclude tunekit >"$versions.partial"
  mv "$versions.partial" "$versions"
else
  pip install --quiet --constraint "$versions" "${checkout}[cluster]"
fi

# Ray's launcher runs its commands in login shells.
line='export PATH="$HOME/tunekit-env/bin:$PATH"'
grep -qsF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
