"""A process that holds the GPU in CUDA_VISIBLE_DEVICES for as long as its marker file exists.

It locks the marker once it has the GPU. So others can see whether it lives, and end it, without knowing its id.
"""

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

# It ends by itself if the check is killed.
MOST_SECONDS = 300
# Above what the node allows an idle GPU.
BUSY_MIB = 3072


def start(
    marker: Path, device: str, *, is_busy: bool, is_detached: bool, environment: dict[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """A busy one computes on much memory. Any other sleeps on so little that only the list of processes shows it."""
    marker.touch()
    with marker.with_suffix(".log").open("w") as log:
        return subprocess.Popen(
            [sys.executable, "-m", __name__, marker, device, "busy" if is_busy else "idle"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=is_detached,
        )


def is_holding(marker: Path) -> bool:
    if not marker.exists():
        return False
    with marker.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def leave_behind(device: str, child_marker: str, detached_marker: str) -> None:
    """For an engine to call. It returns when both holders have the GPU."""
    holders = {
        child_marker: start(Path(child_marker), device, is_busy=False, is_detached=False),
        detached_marker: start(Path(detached_marker), device, is_busy=False, is_detached=True),
    }
    for marker, process in holders.items():
        while not is_holding(Path(marker)):
            if process.poll() is not None:
                sys.exit(f"the holder of {marker} could not take the GPU")
            time.sleep(0.1)


def take_cuda(mib: int) -> Callable[[], object]:
    """Returns one round of work, which also keeps the memory alive."""
    import torch  # type: ignore[import-not-found]

    numbers = torch.rand(mib << 18, device="cuda")
    return lambda: numbers.sin_().sum().item()


def take_stand_in(mib: int) -> Callable[[], object]:
    driver = ctypes.CDLL("libnvidia-ml.so.1")
    if driver.standInHold(os.environ["CUDA_VISIBLE_DEVICES"].encode(), mib) != 0:
        sys.exit("the stand-in driver has no room for another process")
    return lambda: time.sleep(0.1)


def hold(marker: Path, device: str, is_busy: bool) -> None:
    signal.alarm(MOST_SECONDS)
    take = take_cuda if device == "cuda" else take_stand_in
    work = take(BUSY_MIB if is_busy else 1)
    with marker.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        while marker.exists():
            if is_busy:
                work()
            else:
                time.sleep(0.1)


if __name__ == "__main__":
    hold(Path(sys.argv[1]), sys.argv[2], is_busy=sys.argv[3] == "busy")
