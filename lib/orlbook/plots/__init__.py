"""The workbook's look, and its shared figures. Each function draws plain results on an `ax`."""

from orlbook.plots._diagrams import agent_loop, data_regime, method_map
from orlbook.plots._grids import cliff_path, grid_values
from orlbook.plots._results import band, intervals
from orlbook.plots._theme import RC as RC, color, label, style, use_theme

__all__ = [
    "agent_loop",
    "band",
    "cliff_path",
    "color",
    "data_regime",
    "grid_values",
    "intervals",
    "label",
    "method_map",
    "style",
    "use_theme",
]
