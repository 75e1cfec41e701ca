"""A model whose best next token is a hash of its context, and which is slow on purpose."""

import hashlib
import time

LAYERS = 4
STEP_SECONDS = 0.03


def best_token(context: list[int], vocabulary: int) -> int:
    state = bytes(context)
    for _ in range(LAYERS):
        state = hashlib.sha256(state).digest()
    return state[0] % vocabulary


def decode_step(context: list[int], vocabulary: int) -> int:
    time.sleep(STEP_SECONDS)
    return best_token(context, vocabulary)


def log_probability(token: int, best: int) -> float:
    return -0.5 if token == best else -4.0
