# The base image for campaign.toml: SGLang's own image, with its kernel package taken from the checkout.
# It holds none of that package's compiled kernels. The node makes them with build.sh.
# This has not been built on a GPU host.
ARG VERSION=1.0.1
FROM lmsysorg/sglang:v${VERSION}
ARG VERSION
ARG PIP_BREAK_SYSTEM_PACKAGES=1
ARG SOURCE=/sgl-workspace/sglang/python

RUN apt-get update \
 && apt-get install --yes --no-install-recommends build-essential ccache git unzip \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m pip install --no-cache-dir "cmake>=3.31,<4" ninja

# Patches go to the checkout, so stop here if the image runs another copy.
RUN cd / \
 && origin=$(python3 -c 'import importlib.util as u; print(u.find_spec("sglang").origin)') \
 && test "$origin" = "$SOURCE/sglang/__init__.py"

# In a checkout, SGLang would run cargo when it starts, with no network. No patch may touch its crates,
# so it is told to load them ready-made, and any that the image lacks come from the same release's wheel.
ENV SGLANG_RUST_BUILD_MODE=never
RUN python3 -m pip download --no-cache-dir --no-deps --only-binary :all: --dest /tmp/wheel "sglang==$VERSION" \
 && unzip -n /tmp/wheel/*.whl 'sglang/*.so' -d "$SOURCE" \
 && rm -r /tmp/wheel

# A patch to Python files alone runs no install, so `sgl_kernel` has to be the checkout's folder and not a copy.
# The wheel's metadata stays, since SGLang checks that package's version.
RUN cd / \
 && wheel=$(python3 -c 'import importlib.util as u; print(u.find_spec("sgl_kernel").submodule_search_locations[0])') \
 && rm -r "$wheel" \
 && ln -s "$SOURCE/sglang/kernels/aot/python/sgl_kernel" "$wheel" \
 && ln -s "$(dirname "$wheel")" /opt/site-packages

COPY build.sh /opt/build.sh
