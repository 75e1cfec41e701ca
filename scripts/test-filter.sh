#!/usr/bin/env bash
# test-filter.sh [unit]
# Prints a nextest filter that leaves out the tests whose needs this machine lacks, so that they
# count as skipped, and says why on standard error. With `unit`, it looks for no program.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/cache.sh
source scripts/cache.sh
PATH=$PATH:$tool_path

filter='all()'

# leave_out WHY TESTS
leave_out() {
  echo "$1, so these tests are skipped: $2" >&2
  filter+=" & not ($2)"
}

# lacks WHY PATTERN. The pattern matches the module and name of tests in tests/tests/docker.
lacks() { leave_out "$1" "binary(docker) & test(/$2/)"; }

has() { command -v "$1" >/dev/null; }

has_pytorch() {
  [ -x "$pytorch/bin/python3" ] || python3 -c 'import torch' 2>/dev/null
}

look_for_programs() {
  local on_docker='binary(engines) | (binary(docker) & not test(/^(alert_rules|btcli|gpu_check|schemas|sdk)::/))'
  docker info >/dev/null 2>&1 || leave_out "Docker is not running" "$on_docker"

  has minio || lacks "MinIO is not installed" '^fleet::|on_s3'
  has nomad || lacks "Nomad is not installed" '^fleet::'
  has docker-registry || lacks "docker-registry is not installed" '^registry::'
  has promtool || lacks "promtool is not installed" '^alert_rules::'
  has nginx || lacks "nginx is not installed" '^node_guides::'
  has openssl || lacks "OpenSSL is not installed" '^node_guides::'
  has chromium || lacks "Chromium is not installed" '^pages::'
  has_pytorch || lacks "PyTorch is not installed" '^gpu_check::'
  [ -e "$sdk/installed" ] || lacks "Bittensor's SDK is not installed" 'sdk|^btcli::'
  [ -e "$web_tools/installed" ] ||
    lacks "Playwright and Schemathesis are not installed" '^(api|pages|schemas)::'

  local restart='^machine::when_docker_restarts'
  has dockerd || lacks "dockerd is not installed" "$restart"
  [ "$(id -u)" = 0 ] || lacks "Only root can start Docker" "$restart"
}

# These recordings may not be copied into the repository, so even CI may lack them.
[ -d ../shared/data ] || leave_out "../shared/data is missing" 'test(outside_data)'

# This is a unit test, but set-up installs transformers only for the whole suite.
if [ ! -e "$transformers/installed" ] && { [ "${1:-}" = unit ] || [ "${CI:-}" != true ]; }; then
  leave_out "transformers is not installed" 'test(transformers_itself)'
fi

# In CI, a missing program must fail its tests.
if [ "${1:-}" != unit ] && [ "${CI:-}" != true ]; then
  look_for_programs
fi
echo "$filter"
