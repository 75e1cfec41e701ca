//! The example campaigns for GPUs.

use std::path::Path;

use scrutineer_config::{Campaign, NodeFile};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");

fn example(name: &str) -> Campaign {
    let folder = Path::new(EXAMPLES).join(name);
    NodeFile::load(&folder.join("node.toml"))
        .unwrap()
        .load_campaigns()
        .unwrap();
    Campaign::load(&folder.join("campaign.toml")).unwrap()
}

#[test]
fn the_gpu_examples_load_and_allow_only_what_they_build() {
    for (name, path, is_allowed) in [
        ("vllm-h200", "vllm/v1/core/sched/scheduler.py", true),
        (
            "vllm-h200",
            "vllm/third_party/deep_gemm/include/gemm.cuh",
            false,
        ),
        ("vllm-source", "vllm/v1/core/sched/scheduler.py", true),
        ("vllm-source", "csrc/torch_bindings.cpp", true),
        ("vllm-source", "csrc/layernorm_kernels.cu", true),
        ("vllm-source", "csrc/cpu/torch_bindings.cpp", false),
        ("vllm-source", "csrc/rocm/attention.cu", false),
        (
            "vllm-source",
            "csrc/quantization/marlin/generate_kernels.py",
            false,
        ),
        (
            "vllm-source",
            "vllm/distributed/kv_transfer/kv_connector/v1/hf3fs/utils/hf3fs_utils.cpp",
            false,
        ),
        (
            "sglang-8-gpus",
            "python/sglang/srt/managers/scheduler.py",
            true,
        ),
        (
            "sglang-8-gpus",
            "python/sglang/kernels/aot/csrc/common_extension.cc",
            true,
        ),
        (
            "sglang-8-gpus",
            "python/sglang/kernels/aot/python/sgl_kernel/gemm.py",
            true,
        ),
        (
            "sglang-8-gpus",
            "python/sglang/kernels/aot/csrc/common_extension_rocm.cc",
            false,
        ),
        (
            "sglang-8-gpus",
            "python/sglang/kernels/aot/csrc/cpu/gemm.cpp",
            false,
        ),
        (
            "sglang-8-gpus",
            "python/sglang/kernels/aot/CMakeLists.txt",
            false,
        ),
        (
            "sglang-8-gpus",
            "python/sglang/kernels/jit/csrc/moe/moe_align_kernel.cu",
            false,
        ),
        ("sglang-8-gpus", "rust/sglang-radix-tree/src/lib.rs", false),
    ] {
        assert_eq!(
            example(name).patch.check(path).is_ok(),
            is_allowed,
            "{name}: {path}"
        );
    }
}

#[test]
fn the_gpu_examples_keep_what_users_call_and_not_the_servers_helpers() {
    for (name, folder, class) in [
        ("vllm-h200", "vllm/entrypoints", "llm.py"),
        ("vllm-source", "vllm/entrypoints", "llm.py"),
        (
            "sglang-8-gpus",
            "python/sglang/srt/entrypoints",
            "engine.py",
        ),
    ] {
        let modules = example(name).api.modules;
        for (file, is_kept) in [
            (class, true),
            ("openai/protocol.py", true),
            ("openai/serving_chat.py", false),
            ("utils.py", false),
        ] {
            let path = format!("{folder}/{file}");
            assert_eq!(modules.matches(&path), is_kept, "{name}: {path}");
        }
    }
}

#[test]
fn gains_stack_in_the_gpu_examples() {
    for name in ["vllm-h200", "vllm-source", "sglang-8-gpus"] {
        assert!(example(name).emission.stacks, "{name}");
    }
}
