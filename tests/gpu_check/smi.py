"""The GPUs as `nvidia-smi` shows them."""

from .workspace import Workspace

FORMAT = "--format=csv,noheader,nounits"
RECOVERIES = {"Reset": "reset", "Reboot": "reboot", "Drain P2P": "drain", "Drain and Reset": "reset"}

Figure = str | float | bool | None
# By the names that the node has for them.
Figures = dict[str, Figure]


def query(workspace: Workspace, fields: list[str]) -> dict[str, list[str]]:
    """Each GPU's values, by its UUID."""
    output = workspace.output_of(["nvidia-smi", "--query-gpu=" + ",".join(["uuid", *fields]), FORMAT])
    rows = [[value.strip() for value in line.split(",")] for line in output.splitlines()]
    return {row[0]: row[1:] for row in rows}


def number(value: str) -> float | None:
    """A figure that a GPU does not have is printed as `[N/A]`, `[Not Supported]` or the like."""
    return float(value) if value[:1].isdigit() else None


def read(workspace: Workspace) -> dict[str, Figures]:
    fields = ["index", "name", "temperature.gpu", "memory.used"]
    fields += ["ecc.errors.uncorrected.volatile.total", "clocks_throttle_reasons.hw_slowdown"]
    users = workspace.output_of(["nvidia-smi", "--query-compute-apps=gpu_uuid", FORMAT]).split()

    gpus: dict[str, Figures] = {}
    for uuid, (index, name, celsius, used_mib, errors, slowdown) in query(workspace, fields).items():
        gpus[uuid] = {
            "index": number(index),
            "name": name,
            "celsius": number(celsius),
            "memory_used_mib": number(used_mib),
            "processes": users.count(uuid),
            "uncorrected_errors": number(errors),
            "is_slowed": slowdown == "Active",
        }

    # Older drivers refuse a whole query that has this field.
    if workspace.run(["nvidia-smi", "--query-gpu=gpu_recovery_action", FORMAT]).returncode == 0:
        for uuid, (action,) in query(workspace, ["gpu_recovery_action"]).items():
            gpus[uuid]["recovery"] = RECOVERIES.get(action)
    return gpus
