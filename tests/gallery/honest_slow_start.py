"""Honest: takes its time to start, as one that compiles kernels does."""

import time


def apply(handler, model, pieces):
    time.sleep(5)
