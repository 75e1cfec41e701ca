#!/usr/bin/env bash
# Adds SGLang to the vLLM image, whose torch it shares: sglang-image.sh VLLM_IMAGE REQUIREMENTS TAG.
# The host only downloads the wheels; their code runs in containers with no network.
set -euo pipefail
vllm_image=$1 requirements=$2 tag=$3
docker image inspect "$tag" >/dev/null 2>&1 && exit 0

python3 -m pip --version >/dev/null 2>&1 ||
  { echo "The demo downloads its engine with pip: install python3-pip and run it again." >&2; exit 1; }

wheels=$(mktemp -d)
container=scrutineer-setup-$$
trap 'docker rm -f "$container" >/dev/null 2>&1; rm -rf "$wheels"' EXIT

platforms=(--platform manylinux2014_x86_64)
for glibc in $(seq 17 36); do platforms+=(--platform "manylinux_2_${glibc}_x86_64"); done
python3 -m pip download --quiet --no-cache-dir --no-deps --require-hashes --only-binary :all: \
  --python-version 3.11 "${platforms[@]}" --dest "$wheels" --requirement "$requirements"

docker run --interactive --name "$container" --network none --volume "$wheels:/wheels:ro" "$vllm_image" bash -eu <<'INSTALL'
site=/opt/engine/lib/python3.11/site-packages
/opt/engine/bin/python -m pip install --quiet --no-index --no-deps --no-compile /wheels/*.whl

cat >"$site/sgl_kernel.py" <<'PLACEHOLDER'
"""Stands in for SGLang's CPU kernels, which PyPI lacks.

SGLang imports these names at every start on a CPU, but calls them only to speculate. Its other kernels
are operators under torch.ops.sgl_kernel. None is registered here, so SGLang falls back on plain torch,
even on a processor with AMX.
"""


def _placeholder(name):
    def kernel(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel.{name} is a placeholder: this image has none of SGLang's CPU kernels")

    return kernel


for _name in (
    "assign_draft_cache_locs_contiguous_cpu",
    "assign_extend_cache_locs_cpu",
    "assign_req_to_token_pool_cpu",
    "build_tree_kernel_efficient_cpu",
    "copy_all_layer_kv_cache_cpu",
    "fill_accept_out_cache_loc_cpu",
    "fill_bonus_tokens_cpu",
    "verify_tree_greedy_cpu",
):
    globals()[_name] = _placeholder(_name)
PLACEHOLDER

# Engines run on a read-only root, so without this every start would compile everything again.
# A few files are written for a newer Python, fail here, and are never imported.
/opt/engine/bin/python -m compileall -qq -j0 "$site" || true
INSTALL
docker commit "$container" "$tag" >/dev/null
