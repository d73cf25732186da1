"""The built book: its links, and how it looks in a browser."""

import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest

from orlbook.book.chapters import list_chapters
from orlbook.book.outputs import claims_of, entries_of
from orlbook.book.runner.provenance import revision

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("html")]
BOOK = Path(__file__).parents[2]
CHAPTERS = list_chapters(BOOK)
PAGES = ["index", "claims", "notebooks/bibliography", *(f"notebooks/{x.name}" for x in CHAPTERS)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("myst_nb")
    folder = tmp_path_factory.mktemp("html")
    subprocess.run([sys.executable, BOOK / "scripts/build_html.py", folder], check=True)
    return folder


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.alts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        self.ids.add(found.get("id"))
        self.links += [(tag, found[name]) for name in ("href", "src") if name in found]
        self.alts += [found.get("alt", "")] * (tag == "img")


def broken_links(folder):
    files = (x for x in folder.rglob("*.html") if "_static" not in x.parts)
    pages = {path.resolve(): Page(path) for path in files}
    for path, page in pages.items():
        for tag, link in page.links:
            parts = urlsplit(link)
            target = (path.parent / unquote(parts.path)).resolve() if parts.path else path
            if parts.scheme or parts.netloc:
                works = tag == "a" or parts.scheme == "data"
            else:
                anchor = unquote(parts.fragment)
                works = target.exists() and (not anchor or anchor in pages[target].ids)
            if not works:
                yield path.name, link


def test_every_link_and_anchor_leads_somewhere_and_nothing_is_fetched(site):
    assert list(broken_links(site)) == []


def test_the_link_check_can_fail(tmp_path):
    bad = '<a href="b.html"></a><a href="#no"></a><script src="//example.org/x.js"></script>'
    (tmp_path / "a.html").write_text(f'<a id="yes" href="a.html#yes"></a>{bad}')
    assert len(list(broken_links(tmp_path))) == 3


def test_each_claim_is_indexed_and_each_notebook_can_be_downloaded(site):
    indexed = [link for _, link in Page(site / "claims.html").links if "#claim-" in link]
    claims = sum(len(claims_of(nbformat.read(chapter.stored, 4))) for chapter in CHAPTERS)
    assert len(indexed) == len(set(indexed)) == claims
    for chapter in CHAPTERS:
        page = Page(site / f"notebooks/{chapter.name}.html")
        (link,) = (link for _, link in page.links if link.endswith(".ipynb"))
        assert (site / "notebooks" / link).read_bytes() == chapter.stored.read_bytes()
        assert page.alts and not [alt for alt in page.alts if not alt or ".png" in alt]


def test_each_figure_can_be_linked_to(site):
    for chapter in CHAPTERS:
        cells = nbformat.read(chapter.stored, 4).cells
        shown = (x for x in cells if "solution" not in x.metadata.get("tags", ()))
        numbers = [figure["number"] for cell in shown for figure in entries_of(cell, "figure")]
        labels = {f"figure-{number.replace('.', '-')}" for number in numbers}
        assert labels and labels <= Page(site / f"notebooks/{chapter.name}.html").ids


def test_the_book_shows_its_commit(site):
    if not (commit := revision(BOOK)["commit"]):
        pytest.skip("this is no clone")
    assert commit[:12] in (site / "docs/citing.html").read_text(encoding="utf-8")


AT_REST = """Promise.allSettled(document.getAnimations()
  .filter((x) => x.timeline === document.timeline).map((x) => x.finished))"""
FAULTS = """(phone) => {
  const all = (selector) => [...document.querySelectorAll("article " + selector)];
  const page = document.querySelector("article").getBoundingClientRect();
  const overflows = (x) => x.scrollWidth > x.clientWidth + 2;
  const scrolls = (x) => getComputedStyle(x).overflowX === "auto";
  const outside = (x) => x.getBoundingClientRect().right > page.right + 1;
  const words = (x) => (x.closest(".math")?.id || x.textContent).slice(0, 70);
  const touch = (x) => parseFloat(getComputedStyle(x).paddingLeft) < 6;
  const prose = document.querySelector("article").cloneNode(true);
  prose.querySelectorAll("pre, code, mjx-container, style").forEach((x) => x.remove());
  return Object.entries({
    "raw TeX": prose.textContent.match(/.{0,20}(\\\\[a-zA-Z([]|\\$).{0,20}/g) ?? [],
    "bad TeX": all("[data-mjx-error], [data-mml-node=mtext][fill=red]").map(words),
    "cut off": all("mjx-container").filter((x) =>
      x.hasAttribute("display")
        ? outside(x) || (overflows(x) && !(phone && scrolls(x)))
        : outside(x.firstChild) && !x.closest("table")).map(words),
    "wide code": phone ? [] : all(".cell pre, .cell_output .output").filter(overflows).map(words),
    "columns touch": all("table.dataframe td").filter(touch).map(words),
    "small labels": all("figure .picture img").filter((x) =>
      x.getBoundingClientRect().width < 0.6 * x.naturalWidth || !x.closest("a")).map((x) => x.alt),
    "no sign of more": all(".picture, .text_html:has(table)").filter((x) =>
      overflows(x) && getComputedStyle(x).maskImage === "none").map(words),
    "unwrapped print": all(".output.stream pre").filter(overflows).map(words),
    "clipped map": all("svg.map :is(path, text)").filter((x) => {
      const [own, box] = [x.getBBox(), x.ownerSVGElement.viewBox.baseVal];
      return own.x < box.x || own.x + own.width > box.x + box.width;
    }).map(words),
    "a word a line": all(".indexed-claim").filter((x) => x.clientWidth < 280).map(words),
    "sideways scroll": overflows(document.documentElement) ? ["the page"] : [],
  }).filter(([, found]) => found.length);
}"""


@pytest.mark.parametrize("name", PAGES)
def test_a_page_fits_and_reads_offline(site, browser, name):
    page, remote = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.route(re.compile("^(?!file:|data:)"), lambda x: (remote.append(x.request.url), x.abort()))
    page.goto((site / f"{name}.html").as_uri())
    page.evaluate("window.MathJax?.startup?.promise")
    page.evaluate("document.querySelectorAll('article details').forEach((x) => (x.open = true))")
    grounds = set()
    for width, scheme in (1280, "light"), (1280, "dark"), (390, "dark"), (390, "light"):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.wait_for_selector(f"html[data-theme={scheme}]")
        page.evaluate(AT_REST)
        assert page.evaluate(FAULTS, width < 600) == [], (width, scheme)
        grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert remote == [] and len(grounds) == 2
    page.close()


@pytest.mark.parametrize(
    ("query", "chapter"), [("doubly robust", "02"), ("expectile", "05"), ("deadly triad", "04")]
)
def test_every_hit_of_a_search_is_a_passage_and_the_first_defines_it(site, browser, query, chapter):
    page = browser.new_page()
    page.set_default_timeout(120_000)
    page.goto(f"{(site / 'search.html').as_uri()}?q={query}")
    links = page.locator("#hits a").evaluate_all("(all) => all.map((x) => x.href)")
    assert f"/notebooks/{chapter}_" in links[0]
    assert page.locator("#hits li:has(mark)").count() == len(links)
    for link in sorted(links):
        page.goto(link)
        page.wait_for_function(IN_VIEW)
        passage = page.evaluate(
            "(x) => (x.closest('tr') ?? x).textContent", page.query_selector(":target")
        )
        assert all(word in passage.lower() for word in query.split()), link
    page.close()


IN_VIEW = """() => {
  const top = document.querySelector(":target")?.getBoundingClientRect().top;
  return top >= 0 && top < innerHeight;
}"""


def test_a_chapter_downloads_from_disk_and_opens_with_its_teaching(site, browser):
    page, chapter = browser.new_page(), CHAPTERS[0]
    page.goto((site / f"notebooks/{chapter.name}.html").as_uri())
    with page.expect_download() as started:
        page.locator("a[href*='_sources/']").dispatch_event("click")
    assert started.value.suggested_filename == chapter.stored.name
    assert started.value.path().read_bytes() == chapter.stored.read_bytes()
    assert page.locator("article h2").first.inner_text().startswith("1.1 The agent")
    assert "jump_grid" in page.locator("article .cell_input:visible").first.inner_text()
    assert (
        page.locator("button.copybtn").count() and page.locator("table.dataframe caption").count()
    )
    page.close()


def test_a_deck_of_slides_fits_and_needs_no_network(browser, tmp_path):
    command = [sys.executable, BOOK / "scripts/build_slides.py", tmp_path, "02"]
    deck = subprocess.check_output(command, text=True).strip()
    page, remote = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.route(re.compile("^(?!file:|data:)"), lambda x: (remote.append(x.request.url), x.abort()))
    page.goto(Path(deck).as_uri())
    page.evaluate("MathJax.startup.promise")
    text, stored = page.inner_text("body"), nbformat.read(CHAPTERS[1].stored, 4)
    shown = (x for x in stored.cells if "solution" not in x.metadata.get("tags", ()))
    assert page.locator("img").count() == sum(len(entries_of(x, "figure")) for x in shown)
    assert "Proposition 2.1" in text and "$" not in text and "Solution" not in text
    spills = "(all) => all.filter((x) => x.firstChild.offsetHeight > x.clientHeight).length"
    assert page.locator("main").evaluate_all(spills) == 0 and remote == []
    page.keyboard.press("ArrowRight")
    page.wait_for_function("scrollY == 720")
    page.close()
