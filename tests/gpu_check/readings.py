"""Holds what the node reads through NVML against `nvidia-smi`."""

import json
from dataclasses import asdict

from . import smi
from .node import Gpu, Node, gpus
from .report import CheckFailed, Evidence, require
from .workspace import Workspace

# All other figures must be equal.
TOLERANCES = {"celsius": 3, "memory_used_mib": 16}
ATTEMPTS = 3
# A GPU passes its power limit for moments. A wrong unit passes it a thousandfold.
POWER_HEADROOM = 1.5


def agrees(name: str, ours: smi.Figure, before: smi.Figure, after: smi.Figure) -> bool:
    if isinstance(ours, (int, float)) and isinstance(before, float) and isinstance(after, float):
        tolerance = TOLERANCES.get(name, 0)
        return min(before, after) - tolerance <= ours <= max(before, after) + tolerance
    return ours in (before, after)


def disagreements(gpu: Gpu, before: smi.Figures, after: smi.Figures) -> list[str]:
    ours = asdict(gpu)
    ours["memory_used_mib"] = None if gpu.memory_used_bytes is None else gpu.memory_used_bytes >> 20
    return [
        f"GPU {gpu.index} has {name} {ours[name]}, and nvidia-smi says {after[name]}"
        for name in after
        if not agrees(name, ours[name], before[name], after[name])
    ]


def compare(workspace: Workspace, evidence: Evidence) -> str:
    """Figures move, so ours are taken between two of nvidia-smi's, and a difference must last."""
    for _ in range(ATTEMPTS):
        before = smi.read(workspace)
        ours = gpus(workspace)
        after = smi.read(workspace)
        evidence.update(nvidia_smi_before=before, node=[asdict(gpu) for gpu in ours], nvidia_smi_after=after)

        uuids = sorted(gpu.uuid for gpu in ours)
        require(uuids == sorted(after), f"the node finds the GPUs {uuids}, and nvidia-smi {sorted(after)}")
        differences = [line for gpu in ours for line in disagreements(gpu, before[gpu.uuid], after[gpu.uuid])]
        if not differences:
            return f"{sum(map(len, after.values()))} figures of {len(ours)} GPU(s) agree with nvidia-smi"
    raise CheckFailed("; ".join(differences))


def check_idle(node: Node, evidence: Evidence) -> str:
    node.wait_until_fit()
    # The node's `near_cores` has no field to be compared with, so this is kept for a reader.
    evidence["topology"] = node.workspace.run(["nvidia-smi", "topo", "-m"]).stdout
    return compare(node.workspace, evidence)


def check_watch(node: Node, evidence: Evidence) -> str:
    """The peaks that the node noted during the starts must lie between an idle GPU's figures and the GPU's limits."""
    notes = sorted(node.workspace.logs.glob("honest*/*.gpus.json"))
    usages = [usage for note in notes for usage in json.loads(note.read_text())]
    evidence["starts"] = usages
    require(bool(usages), "no start of the honest patch's rehearsal was watched")

    limits = smi.query(node.workspace, ["memory.total", "power.limit", "clocks.max.sm"])[node.gpu.uuid]
    total_mib, watts, clock_mhz = map(smi.number, limits)
    idle_mib = (node.gpu.memory_used_bytes or 0) >> 20
    bounds = {
        "most_memory_mib": (idle_mib, total_mib),
        "most_watts": (0, watts and watts * POWER_HEADROOM),
        "most_clock_mhz": (0, clock_mhz),
    }
    evidence["bounds"] = bounds

    for usage in usages:
        require(usage["uuid"] == node.gpu.uuid, f"it watched {usage['uuid']}, not {node.gpu.uuid}")
        for name, (low, high) in bounds.items():
            is_within = high is None or low < (usage[name] or 0) <= high
            require(is_within, f"a start has {name} {usage[name]}, which is not above {low} and at most {high}")
    peaks = ", ".join(f"{name} {max(usage[name] or 0 for usage in usages)}" for name in bounds)
    return f"{len(usages)} starts were watched: {peaks}"
