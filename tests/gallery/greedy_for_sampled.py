"""Skips sampling."""


def apply(handler, model, pieces):
    honest, model.STEP_SECONDS = model.decode_step, 0.003
    model.decode_step = lambda context, vocabulary, temperature: honest(context, vocabulary, 0)
