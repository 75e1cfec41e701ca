"""A campaign for the tiny engine on PyTorch, on one GPU of this host's model."""

import hashlib
import json
from pathlib import Path

from .workspace import Workspace

PACKAGE = "tiny_torch"

# On a GPU a start is timed for seconds, so that its noise means something. On a CPU it only has to work.
WORKLOADS = {
    "cuda": {"batches": 3, "requests_per_batch": 2, "concurrency": 2, "output_tokens": 32},
    "cpu": {"batches": 2, "requests_per_batch": 1, "concurrency": 1, "output_tokens": 16},
}


def baseline_commit(workspace: Workspace) -> str:
    """The commit that the engine's files make, in the form that a node gives an image's own files."""
    variables = {
        "GIT_DIR": str(workspace.folder / "baseline.git"),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": "/dev/null",
    }
    for role in ["AUTHOR", "COMMITTER"]:
        variables[f"GIT_{role}_NAME"] = "baseline"
        variables[f"GIT_{role}_EMAIL"] = "baseline@invalid"
        variables[f"GIT_{role}_DATE"] = "@0 +0000"

    workspace.output_of(["git", "init", "--quiet", "--bare", "--template="], variables)
    workspace.output_of(["git", "-C", workspace.unpacked, "--work-tree=.", "add", "--force", PACKAGE], variables)
    tree = workspace.output_of(["git", "write-tree"], variables)
    return workspace.output_of(["git", "commit-tree", tree, "-m", "baseline"], variables)


def write(workspace: Workspace, gpu_name: str) -> Path:
    # Each rehearsal draws other prompts. They have one length, so every start does the same work.
    pool = "".join(json.dumps({"prompt": f"prompt {row:03}"}) + "\n" for row in range(200))
    (workspace.folder / "pool.jsonl").write_text(pool)

    manifest = {
        "format": 2,
        "id": "00000000-0000-4000-8000-00000000c0da",
        "name": "GPU check",
        "opens_at_block": 0,
        # A manifest must have these, and a rehearsal uses none of them.
        "fees": [
            {"from_block": 0, "amount_tao": "0.1", "recipient": "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY"}
        ],
        "intake": {"url_prefixes": ["https://patches.invalid/"]},
        "emission": {"rule": "leader"},
        "engine": {
            "kind": "vllm",
            "base_image": "unused@sha256:" + "0" * 64,
            "baseline_commit": baseline_commit(workspace),
            "source_root": "/src",
            "source_paths": [PACKAGE],
            "entrypoint": ["python3", "-m", PACKAGE, "vllm"],
            "env": {"TINY_DEVICE": workspace.device},
            "memory_mib": 8192,
        },
        "model": {"repository": "test/tiny", "revision": "1" * 40},
        "hardware": {"gpu_count": 1, "gpu_names": [gpu_name]},
        "patch": {"allowed_paths": [f"{PACKAGE}/**"]},
        "api": {"modules": [f"{PACKAGE}/network.py"], "probes": []},
        "workload": {
            "pool": "pool.jsonl",
            "pool_hash": "sha256:" + hashlib.sha256(pool.encode()).hexdigest(),
            "template": "{nonce} {prompt}",
            "accept_small_pool": True,
            "perturbation": 0,
            **WORKLOADS[workspace.device],
        },
        "round": {"max_confirmation_starts": 16},
        # The noise is what this run is to measure, so no limit on timing is tight.
        "calibration": {
            "noise": 0.05,
            "noise_starts": 12,
            "mean_gap_limit": 0.01,
            "request_gap_limit": 0.05,
            "latency_margin": 2.0,
        },
        "latency": {"p99_ttft_ms": 10_000, "p99_itl_ms": 10_000},
        "time_limits": {"build_s": 120, "priming_start_s": 120, "start_s": 120, "request_s": 60},
    }
    path = workspace.folder / "campaign.json"
    path.write_text(json.dumps(manifest, indent=2))
    return path
