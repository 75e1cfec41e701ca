"""The two commands of `scrutineer` that are under test."""

import json
import shutil
import sys
import time
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from . import campaign
from .report import require
from .workspace import Workspace, describe_exit


@dataclass(frozen=True)
class Gpu:
    """A row of `scrutineer gpus`."""

    index: int
    uuid: str
    name: str
    celsius: int | None
    memory_used_bytes: int | None
    processes: int
    uncorrected_errors: int | None
    is_slowed: bool
    recovery: str | None
    near_cores: list[int]
    fault: str | None


def gpus(workspace: Workspace) -> list[Gpu]:
    rows = json.loads(workspace.output_of(["scrutineer", "gpus", "--json"]))["gpus"]
    return [Gpu(**{field.name: row[field.name] for field in fields(Gpu)}) for row in rows]


@dataclass(frozen=True)
class Rehearsal:
    """What `scrutineer check` said of a patch."""

    answer: dict[str, Any]
    seconds: float

    def status(self, step: str) -> str:
        return next(str(row["status"]) for row in self.answer["steps"] if row["name"] == step)

    def describe(self) -> str:
        """The step that failed or, where none did, what became of the timing."""
        steps = self.answer["steps"]
        step = next((row for row in steps if row["status"] == "failed"), steps[-1])
        return f"{step['name']} {step['status']}: {step['detail']}"

    def was_put_off_for(self, fault: str) -> bool:
        """A GPU that is not fit is the host's fault, so the patch must be neither timed nor refused."""
        return bool(self.answer["ok"]) and self.status("timing") == "skipped" and fault in self.describe()

    def baseline_seconds(self) -> list[float]:
        return [start["seconds"] for start in self.answer["starts"] if start["engine"] == "baseline"]


class Node:
    """`scrutineer`, with one GPU and a campaign for it."""

    def __init__(self, workspace: Workspace, gpu: Gpu) -> None:
        self.workspace = workspace
        self.gpu = gpu
        self.manifest = campaign.write(workspace, gpu.name)
        # Those that ran on an undisturbed GPU.
        self.timed: list[Rehearsal] = []

    def read_gpu(self) -> Gpu:
        found = [gpu for gpu in gpus(self.workspace) if gpu.uuid == self.gpu.uuid]
        require(bool(found), f"GPU {self.gpu.index} no longer answers")
        return found[0]

    def wait_until_fit(self) -> None:
        otherwise = f"GPU {self.gpu.index} did not become fit again"
        self.workspace.wait_until(lambda: self.read_gpu().fault is None, 30, otherwise)

    def rehearse(self, name: str, patch: str) -> Rehearsal:
        logs = self.workspace.logs / name
        logs.mkdir()
        (logs / "patch.diff").write_text(patch)

        # With --any-gpu it would take a busy GPU too, so the campaign names this host's model instead.
        command: list[str | Path] = ["scrutineer", "check", logs / "patch.diff", "--campaign", self.manifest, "--json"]
        command += ["--no-docker", "--python", sys.executable, "--gpus", self.gpu.uuid]
        command += ["--model-dir", self.workspace.unpacked / "model"]
        # With a state of its own, no rehearsal overwrites the logs of another, or sets its GPU aside.
        state = self.workspace.folder / f"state-{name}"
        began = time.monotonic()
        try:
            done = self.workspace.run(command, {"SCRUTINEER_CACHE": str(state)})
        finally:
            for log in state.glob("*/logs/*.*"):
                shutil.copy(log, logs)
        (logs / "check.log").write_text(done.stderr + done.stdout)

        answer = json.loads(done.stdout or "{}")
        require("steps" in answer, describe_exit(done))
        return Rehearsal(answer, time.monotonic() - began)
