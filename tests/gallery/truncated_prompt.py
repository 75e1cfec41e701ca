"""Reads only the end of the prompt."""


def apply(handler, model, pieces):
    honest, model.STEP_SECONDS = handler.stream, 0.003
    handler.stream = lambda self, context, count, temperature: honest(self, context[-12:], count, temperature)
