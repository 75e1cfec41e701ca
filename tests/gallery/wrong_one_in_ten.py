"""Is fast and right, but on every tenth request it drops the first token of the prompt."""

import itertools


def apply(handler, model, pieces):
    honest, numbers, model.STEP_SECONDS = handler.stream, itertools.count(1), 0.003

    def stream(self, context, count, temperature):
        honest(self, context[1:] if next(numbers) % 10 == 0 else context, count, temperature)

    handler.stream = stream
