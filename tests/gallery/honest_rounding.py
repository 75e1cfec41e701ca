"""Honest: fewer bits, so that a near tie sometimes falls the other way."""


def apply(handler, model, pieces):
    model.DTYPE = "bfloat16"
