"""Runs the checks in order, within the time limit, and writes the report."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import host, intruders, readings, rehearsals
from .node import Node
from .report import Evidence, Report
from .workspace import Workspace

# The noise takes what time the others leave, but for the moment that `watch` needs.
CHECKS = ["readings", "busy", "honest", "wrong", "leftover", "noise", "watch"]
# To pack the logs and remove the workspace.
CLOSING_SECONDS = 10


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Tries Scrutineer's GPU code on this host, and writes a report.")
    parser.add_argument("--out", type=Path, default=Path("gpu-check-report"), help="the report's folder")
    parser.add_argument("--gpu", help="the index or UUID of the GPU to use (default: the first that is fit)")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for the stand-in driver")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=CHECKS, help="the checks to run")
    parser.add_argument("--starts", type=int, default=12, help="of the baseline, for the noise (default: 12)")
    parser.add_argument("--seconds", type=int, default=480, help="the time limit (default: 480)")
    return parser.parse_args()


def chosen_checks(options: argparse.Namespace) -> list[str]:
    return [name for name in CHECKS if name in options.only]


def run_checks(workspace: Workspace, options: argparse.Namespace, report: Report) -> None:
    with report.check("host") as result:
        node = Node(workspace, host.check(workspace, options.gpu, result.evidence))
        result.summary = host.describe(node.gpu, workspace.device, result.evidence)
    if result.status != "passed":
        return

    checks: dict[str, Callable[[Node, Evidence], str]] = {
        "readings": readings.check_idle,
        "busy": intruders.check_busy,
        "honest": rehearsals.check_honest,
        "wrong": rehearsals.check_wrong,
        "leftover": intruders.check_leftover,
        "noise": partial(rehearsals.measure_noise, wanted_starts=options.starts),
        "watch": readings.check_watch,
    }
    for name in chosen_checks(options):
        with report.check(name) as result:
            result.summary = checks[name](node, result.evidence)


def main() -> None:
    options = parse_options()
    deadline = time.monotonic() + options.seconds - CLOSING_SECONDS
    # However it is told to end, it stops its processes and keeps its logs.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    options.out.mkdir(parents=True, exist_ok=True)
    report = Report(options.out, options.device, ["host", *chosen_checks(options)])
    report.write()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        workspace = Workspace(Path(sys.argv[0]), Path(folder), options.device, deadline)
        try:
            run_checks(workspace, options, report)
        except KeyboardInterrupt:
            print("It was interrupted.", file=sys.stderr)
        finally:
            shutil.make_archive(str(options.out / "logs"), "gztar", workspace.folder, workspace.logs.name)

    print(f"{'Passed' if report.is_ok else 'FAILED'}. The report is in {options.out}.")
    sys.exit(0 if report.is_ok else 1)
