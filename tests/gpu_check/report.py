"""What the checks found, as a line for each on the terminal and in full in `report.json`."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

# What a check saw. It fills this in as it goes, so that a failure keeps all that led to it.
Evidence = dict[str, Any]


class CheckFailed(Exception):
    pass


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise CheckFailed(otherwise)


@dataclass
class Result:
    name: str
    status: str = "failed"
    summary: str = "it was interrupted"
    seconds: float = 0.0
    evidence: Evidence = field(default_factory=dict)

    def line(self) -> str:
        return f"{self.name:<9} {self.status:<7} {self.seconds:4.0f} s  {self.summary}"


class Report:
    def __init__(self, folder: Path, device: str, names: list[str]) -> None:
        self.folder = folder
        self.device = device
        self.results = {name: Result(name, "not run", "") for name in names}
        self.began = time.monotonic()

    @property
    def is_ok(self) -> bool:
        return all(result.status == "passed" for result in self.results.values())

    @contextmanager
    def check(self, name: str) -> Iterator[Result]:
        """The check passes unless the block raises."""
        result = self.results[name] = Result(name)
        began = time.monotonic()
        try:
            yield result
            result.status = "passed"
        except CheckFailed as failure:
            result.summary = str(failure)
        except (OSError, ValueError, LookupError, TypeError) as error:
            # A missing program, or an answer of an unforeseen shape, must not cost the other checks their turn.
            result.summary = f"{type(error).__name__}: {error}"
        finally:
            result.seconds = round(time.monotonic() - began, 1)
            self.write()
        print(result.line(), flush=True)

    def write(self) -> None:
        whole = {
            "ok": self.is_ok,
            "device": self.device,
            "seconds": round(time.monotonic() - self.began, 1),
            "checks": [asdict(result) for result in self.results.values()],
        }
        (self.folder / "report.json").write_text(json.dumps(whole, indent=2) + "\n")
        (self.folder / "report.txt").write_text("".join(f"{result.line()}\n" for result in self.results.values()))
