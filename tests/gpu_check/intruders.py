"""Shows that the node times nothing on a GPU that another process holds."""

from . import holder, patches, readings
from .node import Node
from .report import CheckFailed, Evidence, require


def fault_of(node: Node, intruder: str) -> str:
    fault = node.read_gpu().fault
    if fault is None:
        raise CheckFailed(f"the node finds no fault with a GPU that {intruder} holds")
    return fault


def check_busy(node: Node, evidence: Evidence) -> str:
    workspace = node.workspace
    marker = workspace.logs / "busy-holder"
    environment = {**workspace.environment, "CUDA_VISIBLE_DEVICES": node.gpu.uuid}
    node.wait_until_fit()

    process = holder.start(marker, workspace.device, is_busy=True, is_detached=False, environment=environment)
    try:
        not_taken = f"no process could take the GPU; see {marker.name}.log"
        workspace.wait_until(lambda: holder.is_holding(marker) or process.poll() is not None, 120, not_taken)
        require(holder.is_holding(marker), not_taken)

        fault = fault_of(node, "a busy process")
        readings.compare(workspace, evidence)
        rehearsal = node.rehearse("busy", patches.honest(workspace))
        evidence["rehearsal"] = rehearsal.answer
        require(rehearsal.was_put_off_for(fault), f"the GPU {fault}, but {rehearsal.describe()}")
    finally:
        marker.unlink()
        process.kill()

    node.wait_until_fit()
    return f"nothing was timed while the GPU {fault}; its readings agreed, and it became fit again"


def check_leftover(node: Node, evidence: Evidence) -> str:
    """A patched engine leaves two sleeping processes on the GPU, one of them outside its process group."""
    workspace = node.workspace
    child = workspace.logs / "child-holder"
    detached = workspace.logs / "detached-holder"
    arguments = (workspace.device, str(child), str(detached))
    patch = patches.at_start(workspace, f"importlib.import_module({holder.__name__!r}).leave_behind{arguments!r}")
    node.wait_until_fit()

    try:
        rehearsal = node.rehearse("leftover", patch)
        evidence["rehearsal"] = rehearsal.answer
        require(holder.is_holding(detached), f"no process was left for the node to notice; {rehearsal.describe()}")
        require(not holder.is_holding(child), "a process in the engine's own group outlived it")

        fault = fault_of(node, "a leftover process")
        readings.compare(workspace, evidence)
        require(rehearsal.was_put_off_for(fault), f"the GPU {fault}, but {rehearsal.describe()}")
    finally:
        child.unlink(missing_ok=True)
        detached.unlink(missing_ok=True)

    node.wait_until_fit()
    return f"the engine's child was killed, and a detached one stopped the next start: the GPU {fault}"
