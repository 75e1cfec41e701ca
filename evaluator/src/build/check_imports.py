"""check_imports.py SOURCE_ROOT [compile:PATH | import:PATH]...

Exits with 86 on an error that no GPU would mend. Any other error proves nothing, and is passed over.
"""

from __future__ import annotations

import ast
import importlib
import importlib.util
import os
import re
import sys
import traceback

BROKEN = 86


def module_name(root: str, path: str) -> str | None:
    """The name under which the engine would import the file, which may leave out its first folders."""
    parts = path[: -len(".py")].split("/")
    for start, top in enumerate(parts[:-1]):
        spec = importlib.util.find_spec(top) if top.isidentifier() else None
        folders = [os.path.realpath(folder) for folder in (spec.submodule_search_locations if spec else None) or []]
        if os.path.realpath(os.path.join(root, *parts[: start + 1])) in folders:
            return ".".join(part for part in parts[start:] if part != "__init__")
    return None


def syntax_of(path: str | None) -> list[ast.AST]:
    try:
        with open(path or "", "rb") as file:
            return list(ast.walk(ast.parse(file.read())))
    except (OSError, SyntaxError, ValueError):
        return []


def may_bind(path: str | None, name: str) -> bool:
    """Whether some branch of the file gives the name a value, as one that needs a GPU might."""
    for node in syntax_of(path):
        if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store):
            return True
        if isinstance(node, ast.alias) and (node.asname or node.name.split(".")[0]) in (name, "*"):
            return True
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)) and node.name == name:
            return True
    return False


def is_in_a_branch(frame: traceback.FrameSummary) -> bool:
    branches = [node for node in syntax_of(frame.filename) if type(node).__name__ in ("If", "IfExp", "Try", "Match")]
    return any(getattr(node, "lineno", 0) <= (frame.lineno or 0) <= getattr(node, "end_lineno", 0) for node in branches)


def is_plain(error: BaseException) -> bool:
    if isinstance(error, SyntaxError):
        return True
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "importlib" not in frame.filename]
    if not isinstance(error, (NameError, ImportError)) or any(map(is_in_a_branch, frames)):
        return False
    # A missing library may be the driver's, and a circular import may come only of the order here.
    missing = re.match(r"(?:cannot import )?name '(\w+)'", str(error))
    where = error.path if isinstance(error, ImportError) else frames[-1].filename
    if missing:
        return "circular import" not in str(error) and not may_bind(where, missing[1])
    return isinstance(error, ModuleNotFoundError)


def check(root: str, action: str, path: str) -> None:
    with open(os.path.join(root, path), "rb") as file:
        compile(file.read(), file.name, "exec", dont_inherit=True)
    name = module_name(root, path) if action == "import" else None
    if name and not name.endswith("__main__"):
        importlib.import_module(name)


def main(root: str, *jobs: str) -> int:
    for job in jobs:
        action, path = job.split(":", 1)
        try:
            check(root, action, path)
        except BaseException as error:  # noqa: BLE001
            if is_plain(error):
                traceback.print_exc(chain=False)
                return BROKEN
    return 0


status = main(*sys.argv[1:])
sys.stderr.flush()
# A module may have left threads running.
os._exit(status)
