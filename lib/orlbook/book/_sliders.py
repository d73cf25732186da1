"""A figure with sliders, for a reader who has a live kernel."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from io import BytesIO
from typing import Any

from IPython.display import display

from orlbook.book._kernel import UNATTENDED


def sliders(draw: Callable[..., object], **choices: Sequence[float]) -> None:
    """Show the figure that `draw` makes, with a slider over the choices for each argument.

    Each slider starts at its middle choice. That first figure is all that is shown in a batch run,
    in the stored notebooks, and without ipywidgets.

    Args:
        draw: Makes a new pyplot figure from one keyword argument for each slider. The figure is
            closed afterwards, and whatever `draw` returns is ignored.
        **choices: For each argument of `draw`, the numbers that its slider offers, in order.
    """
    start = {name: values[len(values) // 2] for name, values in choices.items()}
    first = _picture(draw, start)
    content: dict[str, Any] = {"image/png": first, "text/plain": f"<Figure at {start}>"}
    if not os.environ.get(UNATTENDED) and find_spec("ipywidgets"):
        content = _panel(draw, choices, start, first)._repr_mimebundle_() | content
    display(content, raw=True)


def _panel(
    draw: Callable[..., object], choices: dict[str, Any], start: dict[str, float], first: bytes
) -> Any:
    import ipywidgets

    image = ipywidgets.Image(value=first, layout={"max_width": "100%", "align_self": "flex-start"})
    knobs = {
        name: ipywidgets.SelectionSlider(
            options=[(f"{value:g}", value) for value in values],
            value=start[name],
            description=name,
            continuous_update=False,
        )
        for name, values in choices.items()
    }

    def redraw(change: object) -> None:
        image.value = _picture(draw, {name: knob.value for name, knob in knobs.items()})

    for knob in knobs.values():
        knob.observe(redraw, "value")
    return ipywidgets.VBox([*knobs.values(), image])


def _picture(draw: Callable[..., object], arguments: dict[str, float]) -> bytes:
    from matplotlib import pyplot as plt

    draw(**arguments)
    file = BytesIO()
    plt.savefig(file, format="png", bbox_inches="tight")
    plt.close()
    return file.getvalue()
