"""Records the model's calls, and writes them as PyTorch's profiler does."""

import gzip
import json
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import model

TRACED = ["decode_step", "logits"]
originals: dict[str, Callable[..., Any]] = {}
events: list[dict[str, Any]] = []


def trace_folder(dialect: str, config: str | None) -> Path | None:
    """vLLM has the profiler's routes only if a flag asks for them. SGLang always has them."""
    if dialect == "sglang":
        return Path(os.environ.get("SGLANG_TORCH_PROFILER_DIR", "/tmp"))
    return Path(json.loads(config)["torch_profiler_dir"]) if config else None


def traced(name: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        began = time.monotonic()
        result = originals[name](*arguments)
        times = {"ts": began * 1e6, "dur": (time.monotonic() - began) * 1e6}
        events.append({"ph": "X", "cat": "cpu_op", "name": name, "pid": 1, "tid": threading.get_ident(), **times})
        return result

    return call


def start() -> None:
    events.clear()
    for name in TRACED:
        originals[name] = getattr(model, name)
        setattr(model, name, traced(name))


def stop(folder: Path) -> None:
    for name in TRACED:
        setattr(model, name, originals[name])
    folder.mkdir(exist_ok=True)
    (folder / "rank0.trace.json.gz").write_bytes(gzip.compress(json.dumps({"traceEvents": events}).encode()))
