#!/usr/bin/env bash
# Formatting, linters and the type checker, for Rust, shell and Python.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/cache.sh
source scripts/cache.sh

cargo fmt --all --check
shellcheck --external-sources .ci/run scripts/*.sh node/demo/*.sh examples/*/build.sh
"$linters/bin/ruff" format --no-cache --check --line-length 120 tests evaluator/src
"$linters/bin/ruff" check --no-cache --line-length 120 tests evaluator/src
"$linters/bin/mypy" --strict --cache-dir "$cache/mypy" tests/tiny/source/tiny evaluator/src/build/check_imports.py evaluator/src/assets/survey.py tests/load/compare.py \
  tests/tiny/pytorch/tiny_torch tests/gpu_check
# The contest's rules stay pure, so that anyone can work them out again with no node.
dependencies=$(cargo tree --locked --package scrutineer-protocol --edges normal --prefix none)
if grep -E '^(tokio|rocksdb|reqwest|bollard|subxt) ' <<<"$dependencies"; then
  echo "node/protocol may not depend on the crates above." >&2
  exit 1
fi
scripts/cargo.sh clippy --locked --workspace --all-targets -- --deny warnings
