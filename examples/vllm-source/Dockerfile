# The base image for campaign.toml: vLLM's own image, with a checkout in the wheel's place and the tools to compile it.
# It holds no compiled kernels. The node makes them with build.sh. This has not been built on a GPU host.
ARG VERSION=0.32.0
FROM vllm/vllm-openai:v${VERSION}
ARG VERSION

# The image has nvcc, but lacks the headers of some CUDA libraries that torch includes.
RUN toolkit=$(echo "$CUDA_VERSION" | cut -d. -f1,2 | tr . -) \
 && apt-get update \
 && apt-get install --yes --no-install-recommends --allow-change-held-packages \
      build-essential ccache git patch "cuda-libraries-dev-$toolkit" "cuda-nvml-dev-$toolkit" "cuda-nvtx-$toolkit" \
 && rm -rf /var/lib/apt/lists/*

# Even an empty folder of the wheel's would be imported before the checkout.
RUN wheel=$(python3 -c 'import importlib.util as u; print(u.find_spec("vllm").submodule_search_locations[0])') \
 && python3 -m pip uninstall --yes vllm \
 && rm -rf "$wheel"

RUN git clone --depth 1 --branch "v$VERSION" https://github.com/vllm-project/vllm.git /src

# The `empty` device registers the checkout and the `vllm` command, and compiles nothing.
# vLLM's Rust front end is optional, and is skipped since there is no Rust compiler.
RUN python3 -m pip install --no-cache-dir --requirement /src/requirements/build/cuda.txt \
 && VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=$VERSION \
      python3 -m pip install --no-cache-dir --no-deps --no-build-isolation --editable /src

COPY build.sh /opt/build.sh
