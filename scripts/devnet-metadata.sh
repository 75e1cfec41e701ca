#!/usr/bin/env bash
# Remakes the dev chain's metadata from the source distribution of the `bittensor` package.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for pair in 11.1.0:439 11.3.0:461; do
  version=${pair%:*}
  python3 -m pip download --quiet --no-deps --no-binary bittensor --dest "$work" "bittensor==$version"
  tar -xzOf "$work/bittensor-$version.tar.gz" "bittensor-$version/tests/fixtures/golden.json" >"$work/golden.json"
  scripts/cargo.sh run --example strip_metadata -- "$work/golden.json" "chain/devnet/metadata/subtensor-${pair#*:}.scale"
done
