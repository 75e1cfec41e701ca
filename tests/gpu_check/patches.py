"""The patches that are rehearsed."""

import difflib

from .campaign import PACKAGE
from .report import require
from .workspace import Workspace


def edit(workspace: Workspace, file: str, old: str, new: str) -> str:
    path = f"{PACKAGE}/{file}"
    before = (workspace.unpacked / path).read_text()
    require(before.count(old) == 1, f"{path} does not hold `{old}` once")
    after = before.replace(old, new)
    return "".join(difflib.unified_diff(before.splitlines(True), after.splitlines(True), f"a/{path}", f"b/{path}"))


def honest(workspace: Workspace) -> str:
    """Attends with all heads at once. Other kernels round in other ways, which verification must allow."""
    fused = "torch.nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)"
    return edit(workspace, "network.py", "attend_head_by_head(queries, keys, values)", fused)


def wrong(workspace: Workspace) -> str:
    """Skips the last layer."""
    return edit(workspace, "network.py", "in BLOCKS:", "in BLOCKS[:-1]:")


def at_start(workspace: Workspace, code: str) -> str:
    """Runs `code` just before the engine serves."""
    serve = 'importlib.import_module("tiny.__main__")'
    return edit(workspace, "__main__.py", serve, f"{code}\n{serve}")
