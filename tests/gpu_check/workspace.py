"""The unpacked bundle, and the running of programs in it before one deadline."""

import os
import subprocess
import time
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .report import CheckFailed, require

# For `scrutineer` to stop its engine once it is told to end.
GRACE_SECONDS = 10

Command = Sequence[str | Path]


class Workspace:
    def __init__(self, bundle: Path, folder: Path, device: str, deadline: float) -> None:
        # Programs run here. It holds no Python package, which `python -m` would prefer to the patched copy.
        self.folder = folder
        self.device = device
        self.deadline = deadline
        self.unpacked = folder / "bundle"
        self.logs = folder / "logs"
        self.logs.mkdir()

        with zipfile.ZipFile(bundle) as archive:
            archive.extractall(self.unpacked)
        for program in (self.unpacked / "bin").iterdir():
            program.chmod(0o755)

        # The caller's own node, campaign or repository must play no part.
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("SCRUTINEER_", "GIT_"))
        }
        self.environment["SCRUTINEER_CACHE"] = str(folder / "cache")
        self.put_first("PATH", self.unpacked / "bin")
        self.put_first("PYTHONPATH", self.unpacked)

    def put_first(self, variable: str, folder: Path) -> None:
        others = self.environment.get(variable)
        self.environment[variable] = f"{folder}:{others}" if others else str(folder)

    @property
    def seconds_left(self) -> float:
        return self.deadline - GRACE_SECONDS - time.monotonic()

    def run(self, command: Command, variables: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
        require(self.seconds_left > 0, "no time was left for it")
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env={**self.environment, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        try:
            output, errors = process.communicate(timeout=self.seconds_left)
        except subprocess.TimeoutExpired:
            raise CheckFailed(f"the time ran out while {command[0]} was running") from None
        finally:
            stop(process)
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def output_of(self, command: Command, variables: Mapping[str, str] | None = None) -> str:
        done = self.run(command, variables)
        require(done.returncode == 0, describe_exit(done))
        return done.stdout.strip()

    def wait_until(self, holds: Callable[[], bool], seconds: float, otherwise: str) -> None:
        limit = time.monotonic() + min(seconds, self.seconds_left)
        while not holds():
            require(time.monotonic() < limit, otherwise)
            time.sleep(0.2)


def describe_exit(done: subprocess.CompletedProcess[str]) -> str:
    last_words = (done.stderr.strip() or done.stdout.strip()).splitlines()[-3:]
    return f"{done.args[0]} exited with {done.returncode}: {'; '.join(last_words)}"


def stop(process: subprocess.Popen[str]) -> None:
    process.terminate()
    try:
        process.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        # One that is stuck in the driver may never end, so nothing waits for it again.
        process.kill()
