"""Synthetic lidar frames with known contents."""

from pointdet.scenes.street import street_drive

__all__ = ["street_drive"]
