"""The bundled model on a synthetic drive, checked against the cars that were placed."""

from pointdet.demo.drive import Demo, run_demo

__all__ = ["Demo", "run_demo"]
