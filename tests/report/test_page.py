"""The report in a real browser."""

import csv
import shutil

import attrs
import pytest
from playwright.sync_api import expect, sync_playwright

from aitai import read_run
from report.story import FORMULA, MARKUP
from run.harness import Harness
from run.researcher import RESEARCH, experiment, make_lab, submit

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def page(aitai, story, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Install chromium to test the report in a browser.")
    aitai("report", story, "--out", "report.html")
    url, faults = (tmp_path / "report.html").as_uri(), []
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(offline=True)
        page.set_default_timeout(120_000)
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url != url and faults.append(sent.url))
        page.goto(url)
        yield page
        browser.close()
    assert faults == []


def test_plots_are_drawn_filters_work_and_markup_stays_text(page, story):
    run = read_run(story)
    expect(page.locator(".plot:has(.point)")).to_have_count(5 + 1 + 2 + 2 + 1)
    drawn = page.evaluate("document.querySelector('#learning .plot').data[0].y")
    assert drawn == pytest.approx([each.reward for each in run.steps])
    expect(page.locator("#choices .legendtext", has_text="</script>")).to_have_count(1)

    expect(page.get_by_text("Always the same: stages RL, base model SmolLM2")).to_have_count(1)
    assert page.evaluate("document.querySelector('#choices .plot').layout.xaxis.type") == "category"

    expect(page.locator("#learned")).to_contain_text("Reward design: float(words")
    expect(page.locator("#learned code", has_text="</script>")).to_have_count(1)
    expect(page.locator("#diff .added").first).to_contain_text("+max_steps = 1")
    plots = "[...document.querySelectorAll('#learning .plot')]"
    low, high = page.evaluate(f"{plots}[1].layout.yaxis.range")
    assert 0 < low < 0.5 and 1 <= high < 1.05
    assert page.evaluate("document.querySelector('#updates .plot').data[0].y")[-1] == 3

    rows = page.locator("#episodes tr")
    expect(rows).to_have_count(50)
    page.click("#more")
    expect(rows).to_have_count(len(run.episodes))
    page.select_option("#family", "echo-2")
    expect(rows).to_have_count(24)
    page.select_option("#family", "")
    page.select_option("#status", "job_failed")
    expect(rows).to_have_count(sum(each.job.status == "job_failed" for each in run.episodes))
    page.select_option("#status", "")
    page.fill("#search", (chosen := run.episodes[-1]).id)
    expect(rows).to_have_count(1)

    rows.get_by_role("button").click()
    details = page.locator("#details")
    expect(details).to_contain_text(MARKUP)
    expect(details).to_contain_text(f"post {chosen.job.post:.3f}")
    expect(details).to_contain_text("class ExampleTaskset")
    expect(page.locator("#curve .point")).to_have_count(1)
    expect(page.locator("#failures")).to_contain_text("<b>bold</b>")
    assert page.locator("img, td b, pre b, li b").count() == 0 and page.title() == "run · aitai"


class TestAlarms:
    @pytest.fixture
    def story(self, tmp_path):
        lab = Harness(tmp_path / "run")
        sample = lab.policy.sample
        lab.policy.sample = lambda request: sample(attrs.evolve(request, seed=0, episode="same"))
        lab.run({"steps": 6})
        return lab.folder

    def test_each_kind_of_alarm_is_shown_once_with_its_count(self, page):
        expect(page.locator(".warning", has_text="Step ")).to_contain_text(
            ["Step 6, and 5 before it: Every group", "Step 6, and 5 before it: In each group"]
        )
        expect(page.locator(".warning", has_text="Step ")).to_have_count(2)


class TestResearch:
    @pytest.fixture
    def story(self, tmp_path):
        lab = make_lab(tmp_path / "run", experiment(3), experiment(9), submit(2))
        lab.run(RESEARCH)
        return lab.folder

    def test_the_series_and_the_score_by_experiments_are_shown(self, page):
        expect(page.locator("#research .plot:has(.point)")).to_have_count(2)
        best = page.evaluate("document.querySelectorAll('#research .plot')[1].data[0].y")
        assert best == [0.25, 0.75]
        page.locator("#episodes button").first.click()
        expect(page.locator("#series tr").last).to_contain_text("2 (submitted)ok0.0000.750")
        expect(page.locator("#details")).to_contain_text("experiments/1/job/job.toml")


def test_a_spreadsheet_gets_text_where_a_job_wrote_a_formula(aitai, story, tmp_path):
    aitai("report", story, "--out", "report.html", "--csv", "episodes.csv")
    with (tmp_path / "episodes.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == [each.id for each in read_run(story).episodes]
    assert {row["error"] for row in rows if row["status"] == "job_failed"} == {f"'{FORMULA}"}
