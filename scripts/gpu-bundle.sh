#!/usr/bin/env bash
# gpu-bundle.sh [BUNDLE [BINARY]]
# Writes the GPU check as one file for Python to run. It holds a `scrutineer` (by default the release archive's), git,
# their libraries and the tiny engine.
set -euo pipefail
repository=$(dirname "$(realpath "$0")")/..
bundle=${1:-$repository/dist/gpu-check.pyz}
most_mib=60

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

# glibc must be the host's, since the host's GPU driver is loaded beside it.
is_glibc() { [[ $1 =~ ^(lib(c|m|dl|rt|pthread|util|resolv)\.so|ld-linux) ]]; }

# add_program NAME FILE ORIGINAL. The libraries are those that ORIGINAL loads. They are found by a search path in each
# file, since LD_LIBRARY_PATH would also reach PyTorch.
add_program() {
  local program=$root/bin/$1 libraries=$root/lib/$1 library path
  install -D "$2" "$program"
  mkdir -p "$libraries"
  ldd "$3" | awk '$2 == "=>" { print $1, $3 }' | while read -r library path; do
    if is_glibc "${library##*/}"; then continue; fi
    strip --strip-debug -o "$libraries/$library" "$path"
    patchelf --set-rpath "\$ORIGIN" "$libraries/$library"
  done
  patchelf --set-rpath "\$ORIGIN/../lib/$1" "$program"
  env -u LD_LIBRARY_PATH "$program" --version >/dev/null
}

add_package() {
  install -D --mode=644 --target-directory "$root/$(basename "$1")" "$1"/*.py
}

if [ $# -ge 2 ]; then
  strip -o "$work/scrutineer" "$2"
  add_program scrutineer "$work/scrutineer" "$2"
else
  "$repository/scripts/dist.sh" "$work" >/dev/null
  mkdir "$work/release"
  tar --extract --file "$work"/*.tar.gz --directory "$work/release" --strip-components=1
  add_program scrutineer "$work/release/bin/scrutineer" "$work/release/bin/scrutineer"
fi
# All that `scrutineer check` asks of git is built into this one file.
git=$(git --exec-path)/git
add_program git "$git" "$git"

add_package "$repository/tests/gpu_check"
add_package "$repository/tests/tiny/source/tiny"
add_package "$repository/tests/tiny/pytorch/tiny_torch"
cp -r "$repository/tests/tiny/model" "$root/model"

python3 -m zipapp "$root" --compress --main gpu_check.main:main --python '/usr/bin/env python3' --output "$work/bundle"
bytes=$(stat --format=%s "$work/bundle")
if [ "$bytes" -ge $((most_mib << 20)) ]; then
  echo "The bundle would have $((bytes >> 20)) MiB, and must stay under $most_mib." >&2
  exit 1
fi
install -D "$work/bundle" "$bundle"
echo "$bundle has $((bytes >> 20)) MiB."
