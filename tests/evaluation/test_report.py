import json
import re
from dataclasses import replace

import pandas as pd
import pytest

from orlbook import evaluate


@pytest.fixture
def report(ragged_task, rng):
    log = replace(ragged_task.collect(500, rng), source="<script>alert(1)</script> $x^$.csv")
    return evaluate(log, ragged_task.target, gamma=0.9)


@pytest.fixture
def hopeless():
    frame = pd.DataFrame({"state": 0, "action": 0, "reward": [1.0, 2, 3], "behavior_prob": 1.0})
    return evaluate(frame, [[0, 1]], gamma=1)


def test_the_dictionary_is_plain_json_with_the_promised_keys(report):
    plain = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert plain["value"] == plain["estimates"][plain["estimator"]]["value"] == report.value
    assert plain["interval"] == list(report.interval)
    assert list(plain["estimates"]) == ["is", "wis", "pdis", "pdwis", "dm", "dr", "wdr"]
    assert (plain["format_version"], plain["diagnostics"]["n_episodes"]) == (2, 500)


def test_an_undefined_number_is_null(hopeless):
    plain = json.loads(json.dumps(hopeless.to_dict(), allow_nan=False))
    undefined = plain["value"], plain["estimates"]["wis"]["value"], plain["diagnostics"]["ess"]
    assert undefined == (None, None, None)


def test_the_text_leads_with_the_verdict_and_marks_the_headline(report, hopeless):
    assert str(report).startswith(f"Verdict: RELIABLE\nPolicy         {report.value:.4g}")
    assert re.findall(r"^\* (\w+)", str(report), re.MULTILINE) == ["wdr"]
    assert "no value" in str(hopeless) and "nan" not in str(hopeless)


@pytest.mark.slow
def test_the_page_is_self_contained_and_keeps_the_users_text_as_text(report, hopeless, tmp_path):
    report.save_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for html in page, report._repr_html_():
        assert "<script" not in html and "&lt;script&gt;" in html
    sources = re.findall(r'(?:src|href)="(.{5})', page)
    assert sources and set(sources) == {"data:"}
    hopeless.save_html(tmp_path / "hopeless.html")
    assert "unsupported" in (tmp_path / "hopeless.html").read_text(encoding="utf-8")
