"""Layers with their own kernels. Each folder holds a layer's declaration and its Triton code."""
