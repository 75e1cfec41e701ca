"""Rehearses an honest and a wrong patch, and works out the noise between starts."""

import math
import statistics

from . import patches
from .node import Node
from .report import Evidence, require

# A rehearsal is repeated only with this many times the last one's length to spare.
TIME_MARGIN = 1.5
FEWEST_STARTS = 3


def check_honest(node: Node, evidence: Evidence, name: str = "honest") -> str:
    node.wait_until_fit()
    rehearsal = node.rehearse(name, patches.honest(node.workspace))
    evidence[name] = rehearsal.answer
    # `scrutineer check` also succeeds when it skips a step.
    is_scored = all(rehearsal.status(step) == "passed" for step in ["verification", "timing"])
    require(is_scored, rehearsal.describe())
    node.timed.append(rehearsal)

    score = rehearsal.answer["score"]
    low, high = rehearsal.answer["interval"]
    # A CPU is shared with whatever else runs, so its timings prove nothing.
    require(score > 0 or node.workspace.device == "cpu", f"the faster patch has a score of {score:.3f}")
    return f"fused attention is verified, and scores {score:.3f} ({low:.3f} to {high:.3f})"


def check_wrong(node: Node, evidence: Evidence) -> str:
    node.wait_until_fit()
    rehearsal = node.rehearse("wrong", patches.wrong(node.workspace))
    evidence["wrong"] = rehearsal.answer
    is_refused = rehearsal.answer["reason"] == "wrong_output"
    require(is_refused, f"a skipped layer is not refused as wrong_output; {rehearsal.describe()}")
    node.timed.append(rehearsal)
    return f"a skipped layer is refused: {rehearsal.answer['detail']}"


def baseline_seconds(node: Node) -> list[float]:
    return [seconds for rehearsal in node.timed for seconds in rehearsal.baseline_seconds()]


def measure_noise(node: Node, evidence: Evidence, wanted_starts: int) -> str:
    """Repeats the honest rehearsal until the baseline has started often enough, or the time is nearly up."""
    last_seconds = max((rehearsal.seconds for rehearsal in node.timed), default=0.0)
    for repeat in range(1, wanted_starts + 1):
        if len(baseline_seconds(node)) >= wanted_starts or node.workspace.seconds_left < TIME_MARGIN * last_seconds:
            break
        check_honest(node, evidence, f"honest-{repeat}")
        last_seconds = node.timed[-1].seconds

    starts = baseline_seconds(node)
    evidence["baseline_seconds"] = starts
    require(len(starts) >= FEWEST_STARTS, f"the baseline was timed only {len(starts)} time(s)")
    # As a manifest's `calibration.noise` is defined.
    noise = statistics.stdev(map(math.log, starts))
    evidence["noise"] = noise
    return f"{noise:.2%} between {len(starts)} starts of the baseline, of {min(starts):.2f} to {max(starts):.2f} s"
