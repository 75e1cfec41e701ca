"""Finds out whether the host has what the other checks need, and which GPU they get."""

import platform
import sys
from dataclasses import asdict

from . import node, smi
from .report import Evidence, require
from .workspace import Workspace

# It also reads PyTorch from the disk, which the first timed start would otherwise do.
TRY_PYTORCH = "import sys, torch; torch.ones(1, device=sys.argv[1]).item(); print(torch.__version__)"


def choose_gpu(workspace: Workspace, wanted: str | None) -> node.Gpu:
    """The first that is fit or, failing that, the first."""
    found = [gpu for gpu in node.gpus(workspace) if wanted in (None, str(gpu.index), gpu.uuid)]
    require(bool(found), f"the host has no GPU {wanted or ''}".strip())
    return min(found, key=lambda gpu: gpu.fault is not None)


def check(workspace: Workspace, wanted: str | None, evidence: Evidence) -> node.Gpu:
    evidence["system"] = platform.platform()
    evidence["python"] = platform.python_version()
    evidence["scrutineer"] = workspace.output_of(["scrutineer", "--version"])
    evidence["git"] = workspace.output_of(["git", "--version"])

    gpu = choose_gpu(workspace, wanted)
    evidence["gpu"] = asdict(gpu)
    evidence["nvidia_smi"] = workspace.run(["nvidia-smi"]).stdout
    # Some other program's GPU is left alone.
    require(gpu.fault is None, f"GPU {gpu.index} {gpu.fault}")

    evidence["driver"] = next(iter(smi.query(workspace, ["driver_version"]).values()))[0]
    command = [sys.executable, "-c", TRY_PYTORCH, workspace.device]
    evidence["pytorch"] = workspace.output_of(command, {"CUDA_VISIBLE_DEVICES": gpu.uuid})
    return gpu


def describe(gpu: node.Gpu, device: str, evidence: Evidence) -> str:
    return f"GPU {gpu.index}, {gpu.name}, driver {evidence['driver']}; PyTorch {evidence['pytorch']} on {device}"
