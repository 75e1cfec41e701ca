#!/usr/bin/env bash
# The campaign's `engine.fetch` and `engine.install`: build.sh fetch|install.
#
# It calls CMake itself, since pip would start from an empty build folder every time. This folder stays in the
# baseline's image, so a patch compiles only what depends on the files that it changed.
set -euo pipefail

checkout=/src
build=/opt/build
# One compiler can take 8 GiB, and all of them must fit in `engine.memory_mib`.
most_jobs=16

# A build sees no GPU, so it has to be told. 9.0 is the H100 and the H200.
# For another GPU, also change the denied paths in campaign.toml.
export TORCH_CUDA_ARCH_LIST=9.0
export CCACHE_MAXSIZE=50G

fetch() {
  # Configuring downloads CUTLASS, FlashAttention and the other projects that vLLM compiles in.
  # The prefix puts the libraries beside the checkout's Python files.
  cmake -S "$checkout" -B "$build" -G Ninja \
    -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_INSTALL_PREFIX="$checkout" \
    -DCMAKE_CUDA_COMPILER=/usr/local/cuda/bin/nvcc \
    -DCMAKE_{C,CXX,CUDA}_COMPILER_LAUNCHER=ccache \
    -DVLLM_TARGET_DEVICE=cuda \
    -DVLLM_PYTHON_EXECUTABLE="$(command -v python3)" \
    -DFETCHCONTENT_BASE_DIR="$build/downloads" \
    -DNVCC_THREADS=1
  # Should CMake configure again during an install, it must not look for updates.
  cmake -S "$checkout" -B "$build" -DFETCHCONTENT_FULLY_DISCONNECTED=ON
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
