"""Tries the node's GPU code on a host that has only Python, PyTorch and the driver.

The engine is a small transformer with random weights, and each patch goes through `scrutineer check --no-docker`.
It spends its time launching small kernels, so its noise says nothing of a real engine's, and fails no check.
Containers, Xid errors and engines on several GPUs are not tried.

It exits with 1 if a check fails. It writes `report.txt` and `report.json` after each check, and packs the logs last.
The bundle needs its builder's type of processor, that glibc or a later one, and a `TMPDIR` in which programs may run.
"""
