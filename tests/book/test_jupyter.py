"""A student at a real Jupyter server, on this machine, with a tiny chapter."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbformat.v4 import new_code_cell, new_markdown_cell, new_raw_cell

from orlbook.book.chapters import Chapter, content_of, list_chapters
from orlbook.book.runner.building import problems
from orlbook.cli import main

requests = pytest.importorskip("requests")
pytest.importorskip("jupyterlab")
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("jupyter")]
BOOK, NAME = Path(__file__).parents[2], "notebooks/01_first.ipynb"


class Server:
    def __init__(self, root, url, token):
        self.root, self.url, self.token = root, url, token
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.headers["Authorization"] = f"token {token}"

    def ask(self, method, path, /, **body):
        return self.session.request(method, f"{self.url}api/{path}", json=body or None, timeout=60)

    def open(self, path):
        reply = self.ask("GET", f"contents/{path}?type=notebook")
        assert reply.ok, reply.text
        return nbformat.from_dict(reply.json()["content"])

    def stop_kernels(self):
        for session in self.ask("GET", "sessions").json():
            self.ask("DELETE", f"sessions/{session['id']}")

    def save(self, path, notebook):
        assert self.ask("PUT", f"contents/{path}", type="notebook", content=notebook).ok


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    root, home = tmp_path_factory.mktemp("root"), tmp_path_factory.mktemp("home")
    env = {f"JUPYTER_{x}_DIR": str(home) for x in ("CONFIG", "DATA", "RUNTIME")}
    env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--ServerApp.root_dir={root}"]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, env=os.environ | env, stderr=subprocess.DEVNULL) as process:
        try:
            while not list(home.glob("jpserver-*-open.html")):
                assert process.poll() is None
                time.sleep(0.1)
            about = json.loads(next(home.glob("jpserver-*.json")).read_text())
            server = Server(root, about["url"], about["token"])
            server.session.mount("http://", requests.adapters.HTTPAdapter(max_retries=patience()))
            yield server
        finally:
            process.terminate()


def patience():
    return requests.adapters.Retry(connect=8, backoff_factor=0.2)


@pytest.fixture
def server(running, make_book, monkeypatch):
    for part in running.root.iterdir():
        shutil.rmtree(part)
    monkeypatch.chdir(running.root)
    (chapter,) = make_book(running.root, ["01_first"])
    nbformat.write(chapter.read(), chapter.stored)
    shutil.copy(BOOK / "notebooks/jupytext.toml", "notebooks")
    return running


@contextmanager
def kernel_in(folder):
    """Runs cells as JupyterLab does, with an offer to answer `input`, and gives what they print."""
    manager, client = start_new_kernel(cwd=str(folder), startup_timeout=300)

    def run(*sources):
        said = []
        for source in sources:
            hook = {"output_hook": lambda x: said.append(x["content"].get("text", ""))}
            reply = client.execute_interactive(source, allow_stdin=True, timeout=300, **hook)
            assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(said)

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def code(notebook):
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def test_edited_parameters_run_live_and_in_a_batch(server, capsys):
    notebook = server.open(NAME)
    edits = "\nseed: int = 2 * 50\nrate = 0.25\n%config Completer.use_jedi=False"
    notebook.cells[1].source += edits
    server.save(NAME, notebook)
    with kernel_in("notebooks") as run:
        assert "the rate is 0.25" in run(*code(server.open(NAME)))
    assert main(["run", "01", "-p", "seed", "3"]) == 0
    assert "overrules rate = 0.25" in capsys.readouterr().err
    assert "the rate is 0.5" in Path("out/01_first.ipynb").read_text()


def test_a_renamed_and_moved_chapter_runs(server):
    assert server.ask("PUT", "contents/notebooks/mine", type="directory").ok
    assert server.ask("PATCH", f"contents/{NAME}", path="notebooks/week 1.ipynb").ok
    moved = "notebooks/mine/week 1.ipynb"
    assert server.ask("PATCH", "contents/notebooks/week 1.ipynb", path=moved).ok
    with kernel_in("notebooks/mine") as run:
        assert "2 held, 0 false" in run(*code(server.open(moved)))


def test_a_duplicate_does_not_stand_in_the_chapters_way(server):
    copy = server.ask("POST", "contents/notebooks", copy_from=NAME).json()["path"]
    server.save(copy, server.open(copy))
    assert [chapter.name for chapter in list_chapters(server.root)] == ["01_first"]
    assert main(["run", "01"]) == 0
    assert [path.name for path in Path("out").glob("*.ipynb")] == ["01_first.ipynb"]
    assert main(["run", copy, "--out", "out/copy"]) == 0


AWKWARD = [" ", "", "# In[3]:", '"""unclosed', "'''", "# %%", "# %% [markdown]", "%time 1", "\t"]
AWKWARD += ["# ---", "```", "é 日本語", "\\", "def f():", "\r", "# + tags=[]", "!ls", "x = 1"]


def test_whatever_is_saved_opens_again(server, rng):
    notebook = server.open(NAME)
    first = notebook.cells
    for _ in range(40):
        texts = ["\n".join(rng.choice(AWKWARD, rng.integers(1, 4))) for _ in range(4)]
        kinds = rng.choice([new_code_cell, new_markdown_cell, new_raw_cell], 4)
        notebook.cells = [*(kind(x) for kind, x in zip(kinds, texts, strict=True)), *first]
        server.save(NAME, notebook)
        assert [*map(content_of, server.open(NAME).cells)] == [*map(content_of, notebook.cells)]
    notebook.cells = [*first, new_code_cell("my_work = 1")]
    server.save(NAME, notebook)
    assert code(Chapter(server.root, "01_first").read()) == code(notebook)
    assert not list(Path("notebooks").glob("earlier_*"))


def test_edits_to_the_script_are_never_lost_and_other_scripts_are_left_alone(server):
    source, notebook = Path(NAME).with_suffix(".py"), server.open(NAME)
    source.write_text(edited := source.read_text() + "\n# %%\nin_my_editor = 1\n")
    server.save(NAME, notebook)
    assert source.read_text() == edited
    notebook.cells.append(new_code_cell("in_jupyter = 1"))
    server.save(NAME, notebook)
    assert "in_jupyter" in source.read_text()
    assert Path("notebooks/earlier_1", source.name).read_text() == edited
    Path("notebooks/other.py").write_text("mine = 1")
    server.save("notebooks/other.ipynb", notebook)
    assert Path("notebooks/other.py").read_text() == "mine = 1"


def test_a_link_to_the_manual_opens_in_a_copy_of_the_book(server, browser):
    for part in server.root.iterdir():
        shutil.rmtree(part)
    assert main(["init", ".", "--no-solutions"]) == 0
    page = browser.new_page()
    page.set_default_timeout(200_000)
    page.goto(f"{server.url}lab/tree/notebooks/01_mdp_basics.ipynb?token={server.token}&reset")
    page.locator('.jp-RenderedMarkdown a[href*="docs/notation.md"]').click()
    assert page.locator(".jp-MarkdownViewer h1").inner_text().startswith("Notation")
    page.close()
    server.stop_kernels()


@pytest.mark.parametrize("newer", [".py", ".ipynb"])
def test_a_fresh_clone_opens_folded_and_saves_in_step(server, newer):
    shutil.copytree(BOOK / "notebooks", "notebooks", dirs_exist_ok=True)
    for name in (chapter.name for chapter in list_chapters(BOOK)):
        chapter, path = Chapter(server.root, name), f"notebooks/{name}.ipynb"
        os.utime(chapter.source.with_suffix(newer), (time.time() + 60,) * 2)
        before, notebook = chapter.source.read_text(encoding="utf-8"), server.open(path)
        assert notebook.cells[-1].metadata.jupyter == {"source_hidden": True}
        notebook.cells[0].source += "\n\nA new line."
        server.save(path, notebook)
        after = chapter.source.read_text(encoding="utf-8")
        assert after != before == after.replace("#\n# A new line.\n", "")
        assert list(problems(chapter)) == []


def test_a_false_claim_is_a_finding_at_a_live_notebook(server, monkeypatch):
    cells = code(server.open(NAME))
    monkeypatch.setenv("TINY_DRIFT", "1")
    with kernel_in("notebooks") as run:
        assert "Finding: in this run it is false that: The rate is small" in run(*cells)
        assert "0 false" in run("rate = -1", *cells[2:])
        assert "Finding" in run("rate = 3", *cells[2:])


LESSON = [
    "import matplotlib.pyplot as plt\n"
    "from orlbook.book import check, figure, record, sliders, solution",
    "def draw(slope):\n    plt.subplots(figsize=(2, 1))[1].plot([0, slope])\n"
    "sliders(draw, slope=[-1, 2, 3])",
    "def regret_of(estimates, truths):\n    raise NotImplementedError\ncheck(regret_of)",
    "with solution():\n    regret_of = 1\n    record(the_secret=42)",
    "print('mine is a', type(regret_of).__name__)",
]


def test_sliders_and_solutions_in_the_browser(server, browser):
    from playwright.sync_api import expect

    notebook = server.open(NAME)
    notebook.cells = list(map(new_code_cell, LESSON))
    server.save(NAME, notebook)
    expect.set_options(timeout=200_000)

    def opened():
        page = browser.new_page(viewport={"width": 1280, "height": 1400})
        page.set_default_timeout(200_000)
        page.goto(f"{server.url}lab/tree/{NAME}?token={server.token}&reset")
        page.wait_for_selector(".jp-Notebook-ExecutionIndicator[data-status=idle]")
        return page

    page = opened()
    # JupyterLab can show an idle kernel before it is ready, and then runs no cell.
    for _ in range(20):
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator('.lm-Menu [data-command="runmenu:run-all"]').click()
        page.wait_for_timeout(2000)
        if page.locator(".jp-InputPrompt", has_text=re.compile(r"[*\d]")).count():
            break
    outputs, picture = page.locator(".jp-OutputArea"), page.locator(".jp-RenderedImage img")
    expect(outputs.get_by_text("mine is a function")).to_be_visible()
    expect(outputs.get_by_text("not started")).to_be_visible()
    expect(outputs.get_by_text("The secret")).to_be_hidden()
    outputs.get_by_text("What the solution gives").click()
    expect(outputs.get_by_text("The secret")).to_be_visible()

    first = picture.get_attribute("src")
    page.locator(".noUi-handle").press("ArrowLeft")
    expect(picture).not_to_have_attribute("src", first)
    moved = picture.get_attribute("src")
    with page.expect_response(lambda x: x.request.method == "PUT" and NAME in x.url):
        page.keyboard.press("Control+s")
    page.close()
    server.stop_kernels()

    page = opened()
    expect(page.locator(".jp-RenderedImage img")).to_have_attribute("src", moved)
    expect(page.locator(".jp-OutputArea").get_by_text("Loading widget")).to_have_count(0)
    expect(page.get_by_text("Error displaying widget")).to_be_hidden()
