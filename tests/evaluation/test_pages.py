"""The saved pages, as a browser shows them and prints them."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

import orlbook
from orlbook import always

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pages")]
LONG = "customers_who_renewed_their_subscription_after_the_second_reminder_of_the_year"
REGIONS = ["東京の顧客", f"north_{LONG}", f"south_{LONG}"]


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    rng, folder, n = np.random.default_rng(0), tmp_path_factory.mktemp("pages"), 1500
    frame = pd.DataFrame({"region": rng.choice(REGIONS, n, p=[0.03, 0.47, 0.5]), "chance": 0.5})
    frame["offer"] = rng.choice(["mail", "none"], n)
    frame["spend"] = rng.normal(size=n) + (frame.offer == "mail") * (frame.region == REGIONS[1])
    frame.loc[:6, "spend"] = None
    columns = {"state": "region", "action": "offer", "reward": "spend", "behavior_prob": "chance"}
    log = orlbook.read_log(frame, columns=columns, drop_missing=True)
    orlbook.evaluate(log, always("mail"), by="region").save_html(folder / "report.html")
    orlbook.sensitivity(log, always("mail")).save_html(folder / "sensitivity.html")
    orlbook.improve(log, candidates=["tree"]).save_html(folder / "search.html")
    unseen = pd.DataFrame({"state": REGIONS, "action": "visit", "prob": 1.0})
    rivals = {f"mail_{LONG}": always("mail"), "nothing": always("none"), "visiting": unseen}
    orlbook.rank(log, rivals, report=folder / "ranking.html", sensitivity=True)
    return folder


@pytest.fixture
def opened(pages, browser):
    page = browser.new_page(viewport={"width": 700, "height": 900})  # A4, within its margins
    yield lambda name: page.goto((pages / f"{name}.html").as_uri()) and page
    page.close()


@pytest.mark.parametrize("name", ["report", "sensitivity", "search", "ranking"])
def test_a_page_names_its_outcome_and_prints_whole(name, opened):
    text = (page := opened(name)).inner_text("body")
    assert "spend" in text and orlbook.__version__ in text and str(date.today().year) in text
    page.emulate_media(media="print")
    hidden = "(all) => all.filter((x) => !x.checkVisibility()).length"
    assert page.locator("table").evaluate_all(hidden) == 0
    cut = "(all) => all.filter((x) => x.scrollWidth > x.clientWidth + 1).map((x) => x.innerText)"
    assert page.locator("body, .wide, pre").evaluate_all(cut) == []


def test_a_ranking_shows_its_doubts_with_no_fold_opened(opened):
    text = (page := opened("ranking")).inner_text("body")
    assert "cannot value visiting" in page.locator(".finding").first.inner_text()
    assert "move the odds" in text and "7 of 1,500" in text and "'visit'" in text


def test_a_chart_has_its_labels_in_full_and_a_subgroup_its_reason(opened):
    page = opened("report")
    labels = page.locator(".intervals").first.inner_text()
    assert all(region in labels for region in REGIONS) and f"{REGIONS[0]} (caution)" in labels
    assert page.locator("li", has_text=f"{REGIONS[0]}: ").is_visible()
