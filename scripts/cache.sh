# shellcheck shell=bash
# Where builds and tools are kept: outside the checkout, so that every clone shares them.
cache=${SCRUTINEER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/scrutineer}
# It must be the version that the librocksdb-sys crate bundles, whose headers make the bindings.
rocksdb_version=11.8.1
export rocksdb=$cache/rocksdb-$rocksdb_version
export registry=$cache/registry
export prometheus=$cache/prometheus
export nginx=$cache/nginx
export web_tools=$cache/web-tools
export minio=$cache/minio
export nomad=$cache/nomad
export pytorch=$cache/pytorch
# Where the programs that only tests use may be, besides the PATH.
export tool_path=$registry/usr/bin:$prometheus/usr/bin:$nginx/usr/sbin:$minio/bin:$nomad/bin:/usr/sbin
export linters=$cache/linters
transformers_version=5.27.1
export transformers=$cache/transformers-$transformers_version
sdk_version=11.1.0
export sdk=$cache/bittensor-$sdk_version
