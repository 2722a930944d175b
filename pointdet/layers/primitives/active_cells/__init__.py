"""Dense maps stored as rows, so that cells far from any point need no work.

A map is a (rows, channels) tensor and `cell_rows`, which gives each cell's row (-1 for zeros).
Cells that no point can influence share the first few rows, the background: one for each distinct
way of lying near the map's edge. Those rows are computed like any other, so results are exact.
After a transposed convolution one stored row holds `scale` cells side by side.

The lowering pass makes these layers; YAML files do not name them.
"""

from pointdet.layers.primitives.active_cells.copies import (
    GatherRows,
    MapToRows,
    RowsToMap,
    fill_map,
    launch_rows_to_map,
)
from pointdet.layers.primitives.active_cells.windows import ActiveWindow, ListWindow

__all__ = [
    "ActiveWindow",
    "GatherRows",
    "ListWindow",
    "MapToRows",
    "RowsToMap",
    "fill_map",
    "launch_rows_to_map",
]
