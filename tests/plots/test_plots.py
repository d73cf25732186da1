import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from orlbook import InputError, plots
from orlbook.evaluation.estimators import ESTIMATORS


def test_estimators_never_share_a_color():
    names = [*ESTIMATORS, "behavior", "truth"]
    assert len({plots.color(name) for name in names}) == len(names)
    with pytest.raises(InputError, match="Did you mean 'wdr'"):
        plots.color("wdrr")


def test_a_band_is_two_standard_errors_in_the_methods_color():
    ax = Figure().subplots()
    plots.band(ax, [0, 1], np.array([[1.0, 1], [3, 3]]), "sarsa")
    assert ax.lines[0].get_ydata().tolist() == [2, 2]
    assert to_hex(ax.lines[0].get_color()) == to_hex(plots.color("sarsa"))
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1].round(9)) == {0, 4}
