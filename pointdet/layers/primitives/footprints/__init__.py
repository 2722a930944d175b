"""The overlap of boxes seen from above, as Triton functions that the NMS kernels share."""
