"""Gives up on the last request of a batch, which would end it."""

import itertools


def apply(handler, model, pieces):
    honest, numbers = handler.stream, itertools.count(1)

    def stream(self, context, count, temperature):
        if next(numbers) == 20:
            self.reply(503, {"error": {"message": "overloaded"}})
        else:
            honest(self, context, count, temperature)

    handler.stream = stream
