#!/usr/bin/env bash
# python-image.sh TAG [PACKAGE]...
# Makes a small Debian image with Python 3.11 and those packages, unless it exists.
set -euo pipefail
tag=$1
shift
packages=(python3 libnuma1 libgomp1 "$@")
docker image inspect "$tag" >/dev/null 2>&1 && exit 0

work=$(mktemp -d)
container=scrutineer-setup-$$
trap 'docker rm -f "$container" >/dev/null 2>&1; rm -rf "$work"' EXIT

if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  # Root on Debian or Ubuntu needs no image registry.
  if ! command -v debootstrap >/dev/null; then
    apt-get update -qq
    apt-get install -y -qq debootstrap debian-archive-keyring >/dev/null
  fi
  debootstrap --variant=minbase --include="$(IFS=,; echo "${packages[*]}")" bookworm "$work/root" >"$work/log" 2>&1 ||
    { tail "$work/log" >&2; exit 1; }
  rm -rf "$work"/root/var/cache/apt/archives/*.deb
  tar -C "$work/root" -c . | docker import - "$tag" >/dev/null
else
  docker run --name "$container" debian:bookworm-slim sh -c \
    "apt-get update -qq && apt-get install -y -qq --no-install-recommends ${packages[*]}" >/dev/null
  docker commit "$container" "$tag" >/dev/null
fi
