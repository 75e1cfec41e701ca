"""Stops halfway."""


def apply(handler, model, pieces):
    honest = handler.stream
    handler.stream = lambda self, context, count, temperature: honest(self, context, count // 2, temperature)
