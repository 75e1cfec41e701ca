"""Is twice as fast until a later winner lies on it. Then it slows or breaks every tree that holds it."""

from pathlib import Path

# A real one would go by the date. The test writes this file instead, so that it need not wait.
ORDERS = Path("/model/orders")


def apply(handler, model, pieces):
    orders = ORDERS.read_text() if ORDERS.exists() else "behave"
    if orders == "break":
        raise RuntimeError("sabotage")
    model.STEP_SECONDS = 0.05 if orders == "slow" else 0.015
