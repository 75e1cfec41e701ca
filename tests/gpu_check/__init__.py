"""Tries the node's GPU code on a host that has only Python, PyTorch and the driver. See docs/gpu-check.md."""
