import json
from dataclasses import replace

import pytest

from profiling.catalog import Catalog
from profiling.catalog.review_rows import ranked, review_row
from profiling.charts.review_charts import trend_chart
from profiling.demo import kineto, recording
from profiling.demo.simulation import simulate
from tests.runs import times


def rows_of(folder):
    catalog = Catalog([folder])
    return ranked(review_row(catalog, source) for source in catalog.sources())


def write(folder, load_ms, ranks=1, steps=40):
    load, compute = (
        times(load_ms, steps, ranks=ranks, jitter=0),
        times(60, steps, ranks=ranks, jitter=0),
    )
    recording.write_recording(folder, simulate(load, compute, workers=0))


def test_runs_rank_by_lost_share_times_devices_and_unknown_is_not_zero(tmp_path):
    write(tmp_path / "vit/small", 60)
    write(tmp_path / "vit/large", 15, ranks=8)
    write(tmp_path / "vit/healthy", 0.1)
    write(tmp_path / "vit/short", 60, steps=3)
    timelines = simulate(times(1, 20), times(60, 20), workers=0)
    kineto.write_traces(tmp_path / "blind", timelines, kineto.Capture(marks_fetches=False))
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/w.1.pt.trace.json.gz").write_bytes(b"")

    rows = rows_of(tmp_path)

    assert [(row.run, row.verdict, row.device_hours_per_day) for row in rows] == [
        ("vit/large", "input", pytest.approx(0.2 * 8 * 24, rel=0.01)),
        ("vit/small", "input", pytest.approx(12, rel=0.01)),
        ("vit/short", "input", None),
        ("blind", "unknown", None),
        ("broken", "unreadable", None),
        ("vit/healthy", "healthy", 0),
    ]
    assert (rows[0].job, rows[0].captured) == ("vit", "8 ranks, 3.00 s")
    assert "w.1.pt.trace.json.gz" in rows[4].finding


def test_a_trend_keeps_apart_and_names_runs_that_share_a_date(tmp_path):
    write(tmp_path / "vit/before", 60)
    write(tmp_path / "vit/later", 1)
    rows = [replace(row, date="2026-03-02T10:00:00+00:00") for row in rows_of(tmp_path)]

    figure = trend_chart(rows, "vit")

    assert len(set(figure.data[0].x)) == 2
    assert figure.layout.xaxis.ticktext == ("2026-03-02<br>before", "2026-03-02<br>later")


def test_run_json_names_the_job_and_a_change_to_it_shows(tmp_path):
    write(tmp_path / "run", 60)
    for owner, samples in (("vision", 32), ("speech", 640)):
        notes = {
            "job": "nightly",
            "owner": owner,
            "commit": "abc123",
            "samples_per_step": samples,
        }
        (tmp_path / "run/run.json").write_text(json.dumps(notes))
        catalog = Catalog([tmp_path])

        (row,) = rows_of(tmp_path)

        assert (row.job, row.owner, row.commit) == ("nightly", owner, "abc123")
        assert catalog.load(catalog.sources()[0]).notes.samples_per_step == samples


def test_a_bad_run_json_is_a_notice_and_hides_no_run(cli, tmp_path):
    write(tmp_path, 60)
    (tmp_path / "run.json").write_text("{job: ")

    code, _, error = cli("summary", tmp_path)

    assert code == 0
    assert "run.json" in error


def test_all_samples_are_ranked_in_one_table(samples):
    rows = {row.run: row for row in rows_of(samples)}

    assert len(rows) > 70
    assert "unreadable" not in {row.verdict for row in rows.values()}
    assert rows["pytorch/public/nccl_2_of_128"].captured.startswith("2 of 128 ranks, 1.2")
