from pathlib import Path

import pytest

CHAPTERS = sorted(Path(__file__).parents[2].glob("notebooks/[0-9]*.ipynb"))
CHEAP = "02", "12"


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "path",
    [
        pytest.param(x, id=x.stem, marks=[] if x.stem[:2] in CHEAP else [pytest.mark.costly])
        for x in CHAPTERS
    ],
)
def test_the_smoke_preset_runs(path, device, monkeypatch):
    recording = pytest.importorskip("orlbook.book.recording")
    import matplotlib.pyplot as plt

    from orlbook.book.chapters import choose_chapters
    from orlbook.book.parameters import resolve

    monkeypatch.setattr(recording, "_session", recording._Session())
    (chapter,) = choose_chapters(path.parents[1], [path.stem])
    parameters, *cells = (x.source for x in chapter.read().cells if x.cell_type == "code")
    exec(parameters, variables := {})
    variables |= resolve([chapter], "smoke", {})[0] | {"device": device}
    with plt.rc_context():
        for i, cell in enumerate(cells):
            exec(compile(cell, f"cell {i + 1}: {cell[:200]}", "exec"), variables)
            plt.close("all")
    assert False not in recording._session.claims.values()
