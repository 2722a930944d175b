"""A model's YAML file built from PyTorch and spconv: the independent reference and the peer.

It shares pointdet's file reading and block expansion, and none of its arithmetic.
"""

from tools.reference.pipeline import Reference

__all__ = ["Reference"]
