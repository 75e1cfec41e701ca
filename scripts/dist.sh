#!/usr/bin/env bash
# dist.sh FOLDER
# Writes a release archive there: the binary, the libraries that set-up downloaded for it, the manual and the examples.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/cache.sh
source scripts/cache.sh
out=$1

scripts/cargo.sh build --locked --release --bin scrutineer
binary=${CARGO_TARGET_DIR:-$cache/target}/release/scrutineer
name=$("$binary" --version | tr ' ' -)-$(uname -m)-linux
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/$name

install -D "$binary" "$root/bin/scrutineer"
mkdir -p "$root/lib/scrutineer" "$root/share/scrutineer" "$out"
ldd "$binary" | while read -r library _ path _; do
  if [[ $path == "$rocksdb"/* ]]; then cp --dereference "$path" "$root/lib/scrutineer/$library"; fi
done
strip "$root/bin/scrutineer"
# The builder's own folder must not stay on the search path: on another host, anyone might own it.
patchelf --set-rpath "\$ORIGIN/../lib/scrutineer" "$root/bin/scrutineer"
cp -r ./*.md docs examples "$root/share/scrutineer"

tar --create --gzip --owner=0 --group=0 --sort=name --file "$out/$name.tar.gz" --directory "$work" "$name"
(cd "$out" && sha256sum "$name.tar.gz" | tee "$name.tar.gz.sha256")
