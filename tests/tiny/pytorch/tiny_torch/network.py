"""A small transformer with seeded random weights. Its attention is slow on purpose."""

import os

import torch  # type: ignore[import-not-found]

DEVICE = torch.device(os.environ["TINY_DEVICE"])
LAYERS = 4
HEADS = 32
WIDTH = 128
# The chat probe's tokens are bytes.
TOKENS = 256
WINDOW = 32

torch.set_num_threads(1)
# It draws on the CPU, so every device gets the same weights.
generator = torch.Generator().manual_seed(0)


def weights(rows: int, columns: int) -> torch.Tensor:
    return (torch.randn(rows, columns, generator=generator) / rows**0.5).to(DEVICE)


EMBEDDING = weights(TOKENS, WIDTH)
POSITIONS = weights(WINDOW, WIDTH)
OUTPUT = 4 * weights(WIDTH, TOKENS)
BLOCKS = [(weights(WIDTH, 3 * WIDTH), weights(WIDTH, WIDTH), weights(WIDTH, WIDTH)) for _ in range(LAYERS)]


def normalised(state: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.layer_norm(state, [WIDTH])


def attend_head_by_head(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    heads = []
    for query, key, value in zip(queries, keys, values):
        scores = query @ key.T / query.shape[-1] ** 0.5
        is_later = torch.ones_like(scores, dtype=torch.bool).triu(1)
        heads.append(scores.masked_fill(is_later, -torch.inf).softmax(-1) @ value)
    return torch.stack(heads)


def logits(context: list[int]) -> list[float]:
    tokens = torch.tensor(context[-WINDOW:], device=DEVICE)
    state = normalised(EMBEDDING[tokens] + POSITIONS[: len(tokens)])
    for projection, up, down in BLOCKS:
        queries, keys, values = (normalised(state) @ projection).view(len(tokens), 3, HEADS, -1).permute(1, 2, 0, 3)
        attended = attend_head_by_head(queries, keys, values)
        state = state + attended.transpose(0, 1).reshape(len(tokens), WIDTH)
        state = state + (2 * normalised(state) @ up).sin() @ (2 * down)
    row: list[float] = (normalised(state[-1]) @ OUTPUT).tolist()
    return row
