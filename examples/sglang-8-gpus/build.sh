#!/usr/bin/env bash
# The campaign's `engine.fetch` and `engine.install`: build.sh fetch|install.
#
# It builds SGLang's kernels, which are a package of their own. SGLang itself runs from the checkout and needs no
# install, so its Rust crates are never built. The build folder stays in the baseline's image, so a patch compiles
# only what depends on the files that it changed.
set -euo pipefail

kernels=/sgl-workspace/sglang/python/sglang/kernels/aot
build=/opt/build
# One compiler can take 8 GiB, and all of them must fit in `engine.memory_mib`.
most_jobs=64

# A build sees no GPU, so torch has to be told. 9.0 is the H100 and the H200.
# For another GPU, also change the denied paths in campaign.toml, and for an older one ENABLE_BELOW_SM90.
export TORCH_CUDA_ARCH_LIST=9.0
export CCACHE_MAXSIZE=50G

fetch() {
  local python torch
  python=$(command -v python3)
  torch=$(python3 -c 'import torch; print(torch.utils.cmake_prefix_path)')
  # Configuring downloads CUTLASS, FlashAttention and the other projects that the kernels compile in.
  # The two SKBUILD values are those that the package's own build backend would pass.
  cmake -S "$kernels" -B "$build" -G Ninja \
    -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_INSTALL_PREFIX=/opt/site-packages \
    -DCMAKE_PREFIX_PATH="$torch" \
    -DCMAKE_CUDA_COMPILER=/usr/local/cuda/bin/nvcc \
    -DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache \
    -D{Python,Python3}_EXECUTABLE="$python" \
    -DSKBUILD_SABI_COMPONENT=Development.SABIModule \
    -DSKBUILD_SABI_VERSION=3.10 \
    -DENABLE_CCACHE=OFF \
    -DENABLE_BELOW_SM90=OFF \
    -DSGL_KERNEL_COMPILE_THREADS=1
  # Should CMake configure again during an install, it must not look for updates.
  cmake -S "$kernels" -B "$build" -DFETCHCONTENT_FULLY_DISCONNECTED=ON
}

compile() {
  local cores
  cores=$(nproc)
  cmake --build "$build" --target install --parallel "$((cores < most_jobs ? cores : most_jobs))"
}

case ${1-} in
  fetch) fetch ;;
  install) compile ;;
  *) echo "usage: build.sh fetch|install" >&2; exit 2 ;;
esac
