#!/usr/bin/env bash
# Installs what the build lacks; with the argument `unit`, `tests` or `dist`, what the unit tests,
# all tests and linters, or a release lack.
set -euo pipefail
# shellcheck source=scripts/cache.sh
source "$(dirname "$0")/cache.sh"

has() { command -v "$1" >/dev/null; }

install_packages() {
  [ $# -gt 0 ] || return 0
  has apt-get || { echo "Install your system's equivalents of these Debian packages, and run make again: $*" >&2; exit 1; }
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
  echo "Installing $*" >&2
  # One unreachable source must not stop an install from the others.
  "${apt[@]}" update || true
  "${apt[@]}" install -y "$@" >/dev/null
}

has_libclang() {
  [ -n "${LIBCLANG_PATH:-}" ] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null ||
    compgen -G '/usr/lib*/libclang.so*' >/dev/null
}

for_the_build() {
  has cargo || { echo "Install Rust 1.95 or later with rustup, and run make again." >&2; exit 1; }
  local missing=()
  has g++ || missing+=(build-essential)
  has git || missing+=(git)
  has_libclang || missing+=(libclang-dev)
  python3 -m pip --version >/dev/null 2>&1 || missing+=(python3-pip)
  install_packages "${missing[@]}"

  [ ! -e "$rocksdb/lib/librocksdb.so" ] || return 0
  if has micromamba && micromamba create --yes --quiet --prefix "$rocksdb" --channel conda-forge "rocksdb=$rocksdb_version" >&2; then
    return 0
  fi
  rm -rf "$rocksdb"
  echo "RocksDB is built from source, once (about 25 CPU minutes). With micromamba installed, it is downloaded instead." >&2
}

# python_environment FOLDER REQUIREMENT...
python_environment() {
  local folder=$1
  shift
  [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ] || return 0
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  python3 -m venv --clear "$folder"
  "$folder/bin/pip" install --quiet "$@"
  echo "$*" >"$folder/installed"
}

# unpack PROGRAM PACKAGE FOLDER. Installing the package would also start it as a service that listens on every address.
unpack() {
  if has "$1" || [ -e "$3/usr/bin/$1" ] || [ -e "$3/usr/sbin/$1" ]; then return 0; fi
  has apt-get || { echo "Put $1 on the PATH, and run make again." >&2; exit 1; }
  mkdir -p "$3"
  (
    cd "$3"
    apt-get -qq download "$2" 2>/dev/null || { install_packages dpkg && apt-get -qq download "$2"; }
    dpkg --extract "$2"_*.deb .
  )
}

# from_conda_forge PROGRAM PACKAGE FOLDER
from_conda_forge() {
  if has "$1" || [ -e "$3/bin/$1" ]; then return 0; fi
  has micromamba && micromamba create --yes --quiet --prefix "$3" --channel conda-forge "$2" >&2 && return 0
  rm -rf "$3"
  echo "Neither $1 nor micromamba is installed, so its tests will be skipped (or fail, under CI=true)." >&2
}

for_the_unit_tests() {
  has cargo-nextest || cargo install --locked cargo-nextest
}

for_the_tests() {
  docker info >/dev/null 2>&1 || echo "Docker is not running, so the tests that need it will be skipped (or fail, under CI=true)." >&2
  has shellcheck || install_packages shellcheck
  has chromium || install_packages --no-install-recommends chromium fonts-inter fonts-dejavu-core
  has wrk || install_packages wrk
  has curl || install_packages curl
  unpack docker-registry docker-registry "$registry"
  unpack promtool prometheus "$prometheus"
  unpack nginx nginx "$nginx"
  has openssl || install_packages openssl
  has ip || [ -e /usr/sbin/ip ] || install_packages iproute2
  from_conda_forge minio minio-server "$minio"
  from_conda_forge nomad nomad "$nomad"
  # PyPI's PyTorch loads gigabytes of CUDA libraries even without a GPU.
  from_conda_forge torchrun 'pytorch=2.13.0=cpu_generic*' "$pytorch"
  has patchelf || install_packages patchelf
  if ! cargo fmt --version >/dev/null 2>&1 || ! cargo clippy --version >/dev/null 2>&1; then
    rustup component add rustfmt clippy
  fi
  for_the_unit_tests
  python_environment "$linters" ruff==0.17.8 mypy==2.5.0
  python_environment "$web_tools" playwright==1.66.1 schemathesis==4.32.5
  python_environment "$transformers" "transformers==$transformers_version" jinja2==3.1.6
  # With typer 0.27.3 or later, this release's btcli ends every command with a traceback.
  python_environment "$sdk" "bittensor==$sdk_version" typer==0.27.1
}

mkdir -p "$cache"
case ${1:-} in
  unit) for_the_unit_tests ;;
  tests) for_the_tests ;;
  dist) has patchelf || install_packages patchelf ;;
  *) for_the_build ;;
esac
