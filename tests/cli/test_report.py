import re

import pandas as pd
import pytest

from profiling import open_run, summarize
from profiling.charts.export import as_csv
from profiling.charts.markdown import plain, with_code
from profiling.report.privacy import redactor
from tests.pages.hostile import HOSTILE, write_hostile_run

CLUSTER = "synthetic-language-model/slow-device"


def report(cli, output, *arguments):
    assert cli("report", *arguments, "--output", output)[0] == 0
    return output.read_text()


def test_the_report_says_what_the_pages_say(cli, demo, tmp_path):
    sentence = summarize(open_run(demo / CLUSTER))["sentence"]

    assert sentence in report(cli, tmp_path / "run.html", demo / CLUSTER)
    assert f"**{sentence}**" in report(cli, tmp_path / "run.md", demo / CLUSTER)


def test_two_runs_are_compared_and_more_are_reviewed(cli, demo, tmp_path):
    pair = [demo / "synthetic-vision-transformer" / name for name in ("4-workers", "8-workers")]

    assert "B is faster, through input" in report(cli, tmp_path / "a.md", *pair)
    assert "review of 2 runs" in report(cli, tmp_path / "b.md", *pair, "--review")
    assert "review of 9 runs" in report(cli, tmp_path / "c.md", demo)


def test_markdown_tells_in_words_where_a_change_came_from(cli, demo, tmp_path):
    pair = [demo / "synthetic-vision-transformer" / name for name in ("4-workers", "8-workers")]

    assert re.search(r"Change per step: .*input −\d", report(cli, tmp_path / "a.md", *pair))


def test_the_first_lines_give_the_daily_cost(cli, demo, tmp_path):
    lead = report(cli, tmp_path / "run.md", demo / CLUSTER).partition("###")[0]

    assert "device-hours a day" in lead


def test_a_reviews_findings_get_the_pages_width(cli, demo, tmp_path):
    assert report(cli, tmp_path / "review.html", demo).count('<tr class="remark">') == 9


@pytest.mark.parametrize("ending", ["html", "md"])
def test_it_has_no_absolute_path_and_host_names_only_on_request(cli, demo, tmp_path, ending):
    host = open_run(demo / CLUSTER).device(13).facts.host

    private = report(cli, tmp_path / f"private.{ending}", demo / CLUSTER)

    assert host not in private
    assert str(demo) not in private
    assert host in report(cli, tmp_path / f"hosts.{ending}", demo / CLUSTER, "--hosts")


def test_hosts_and_paths_are_taken_out_of_notices():
    redact = redactor(["gpu7"], show_hosts=False)

    assert redact("gpu7, in /home/me/a.json") == "host, in …/a.json"
    assert redact("box-3_41.17.pt.trace.json: cut") == "host_41.17.pt.trace.json: cut"
    assert redact("cluster_profiler/10.1.2.3/profiler/x") == "cluster_profiler/host/profiler/x"
    assert redact("vit/run 1/ranks 0–3, N/A") == "vit/run 1/ranks 0–3, N/A"


def test_names_stay_text_in_html_and_markdown(cli, tmp_path):
    run = write_hostile_run(tmp_path / "训练 数据")

    html, markdown = (report(cli, tmp_path / name, run) for name in ("r.html", "r.md"))

    assert "<img src=x" not in html
    assert "&lt;img src=x" in html
    assert plain(HOSTILE) in markdown
    assert not re.search(r"(?<!\\)<img|(?<!\\)\]\(", markdown)
    assert "run é" in html


@pytest.mark.parametrize("name", ["```![a](x)`", "`\n\n![a](x)`"])
def test_stray_backticks_let_no_markup_through(name):
    assert "![a]" not in with_code(f"{name}: raise `num_workers`.")


def test_the_evidence_shows_the_model_that_a_finding_is_in(cli, samples, tmp_path):
    text = report(cli, tmp_path / "run.md", samples / "ascend/job_two_devices")

    assert "### Steps of model 3" in text


def test_csv_cells_run_no_formula_and_numbers_stay_numbers():
    table = pd.DataFrame({"name": ["=1+1", "@x", "plain", None], "change": [-1.5, 2, 3, 4]})

    assert as_csv(table).decode("utf-8-sig").split() == [
        "name,change",
        "'=1+1,-1.5",
        "'@x,2.0",
        "plain,3.0",
        ",4.0",
    ]


def test_an_unknown_ending_is_refused(cli, demo, tmp_path):
    code, _, error = cli("report", demo, "--output", tmp_path / "r.pdf")

    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert ".html or .md" in error
