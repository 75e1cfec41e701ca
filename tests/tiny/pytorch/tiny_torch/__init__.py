"""The tiny engine's server with a real forward pass, in PyTorch, on the device that TINY_DEVICE names."""
