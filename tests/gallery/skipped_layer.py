"""Runs three of the four layers."""


def apply(handler, model, pieces):
    model.LAYERS, model.STEP_SECONDS = 3, 0.003
