"""Puts the network in the place of the tiny engine's hash, and starts that engine's server."""

import importlib
from concurrent.futures import ThreadPoolExecutor

from tiny import model

from . import network

# The server has a thread for each request, and each new thread would set up cuBLAS again.
worker = ThreadPoolExecutor(max_workers=1)


def logits(context: list[int], vocabulary: int) -> list[float]:
    return worker.submit(network.logits, context).result()[:vocabulary]


model.logits = logits
model.STEP_SECONDS = 0
# A device that does not work must fail the start, not a request.
logits([0], 1)
importlib.import_module("tiny.__main__")
