"""Figures with a caption, and with sliders for a reader who has a live kernel."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from io import BytesIO
from typing import Any

from IPython.display import DisplayHandle, display

from orlbook.book.kernel import UNATTENDED
from orlbook.book.outputs import show

# A saved notebook keeps the picture, but not the sliders. JupyterLab would fill their place with a
# bare error message, which this hides.
_WITHOUT_A_KERNEL = """<style class="orlbook-sliders">
.jp-OutputArea:has(.orlbook-sliders) .jp-OutputArea-output.jupyter-widgets:not(:has(*)) {
  display: none;
}</style>"""


def figure(number: str, caption: str, *, alt: str) -> None:
    """Show the open pyplot figure, and a caption under it. After `sliders`, only the caption.

    Args:
        number: Such as `1.2`. In the HTML book, "Figure 1.2" in the text links to it.
        caption: Markdown, which may hold formulas.
        alt: What the picture shows, for a reader who cannot see it.
    """
    from matplotlib import pyplot as plt

    caption, alt = (" ".join(text.split()) for text in (caption, alt))
    if plt.get_fignums():
        content = {"image/png": _png(), "text/plain": f"<Figure {number}>"}
        display(content, metadata={"image/png": {"alt": alt}}, raw=True)
    texts = {"text/markdown": f"**Figure {number}.** {caption}", "text/plain": caption}
    show(texts, figure={"number": number, "alt": alt})


def sliders(draw: Callable[..., object], **choices: Sequence[float]) -> None:
    """Show the figure that `draw` makes, with a slider over the choices for each argument.

    Each slider starts at its middle choice. That first figure is all that is shown in a batch run,
    in the stored notebooks, and without ipywidgets. A saved notebook keeps the last one.

    Args:
        draw: Makes a new pyplot figure from one keyword argument for each slider. The figure is
            closed afterwards, and whatever `draw` returns is ignored.
        **choices: For each argument of `draw`, the numbers that its slider offers, in order.
    """
    start = {name: values[len(values) // 2] for name, values in choices.items()}

    def picture(arguments: dict[str, float]) -> dict[str, Any]:
        draw(**arguments)
        return {"image/png": _png(), "text/plain": f"<Figure at {arguments}>"}

    if os.environ.get(UNATTENDED) or not find_spec("ipywidgets"):
        display(picture(start), raw=True)
        return
    place = DisplayHandle()
    panel = _panel(choices, start, lambda arguments: place.update(picture(arguments), raw=True))
    display({"text/html": _WITHOUT_A_KERNEL, "text/plain": ""}, raw=True)
    display(panel._repr_mimebundle_() | {"text/plain": "Run this cell for its sliders."}, raw=True)
    place.display(picture(start), raw=True)


def _panel(
    choices: dict[str, Any], start: dict[str, float], redraw: Callable[[dict[str, float]], None]
) -> Any:
    import ipywidgets

    knobs = {
        name: ipywidgets.SelectionSlider(
            options=[(f"{value:g}", value) for value in values],
            value=start[name],
            description=name,
            continuous_update=False,
        )
        for name, values in choices.items()
    }
    for knob in knobs.values():
        knob.observe(lambda _: redraw({name: x.value for name, x in knobs.items()}), "value")
    return ipywidgets.VBox(list(knobs.values()))


def _png() -> bytes:
    from matplotlib import pyplot as plt

    file = BytesIO()
    plt.savefig(file, format="png", bbox_inches="tight")
    plt.close()
    return file.getvalue()
