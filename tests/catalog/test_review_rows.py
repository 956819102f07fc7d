import json
from dataclasses import replace
from datetime import date, datetime, timedelta

import pytest

from profiling.catalog import Catalog, review_rows
from profiling.catalog.review_rows import review_row
from profiling.catalog.standings import Review
from profiling.demo import kineto, recording
from profiling.demo.simulation import simulate
from profiling.diagnosis import diagnose
from tests.runs import times
from tests.teams import write_dated_run


def rows_of(folder):
    catalog = Catalog([folder])
    return Review(review_row(catalog, source) for source in catalog.sources()).rows


def write(folder, load_ms, ranks=1, steps=40):
    load, compute = (times(ms, steps, ranks=ranks, jitter=0) for ms in (load_ms, 60))
    recording.write_recording(folder, simulate(load, compute, workers=0))


def test_jobs_rank_by_lost_share_times_devices_and_unknown_is_not_zero(tmp_path):
    write(tmp_path / "small/run", 60)
    write(tmp_path / "large/run", 15, ranks=8)
    write(tmp_path / "healthy/run", 0.1)
    write(tmp_path / "short/run", 60, steps=3)
    timelines = simulate(times(1, 20), times(60, 20), workers=0)
    kineto.write_traces(tmp_path / "blind/run", timelines, kineto.Capture(marks_fetches=False))
    (tmp_path / "broken/run").mkdir(parents=True)
    (tmp_path / "broken/run/w.1.pt.trace.json.gz").write_bytes(b"")

    rows = rows_of(tmp_path)

    assert [(row.job, row.verdict, row.device_hours_per_day) for row in rows] == [
        ("large", "input", pytest.approx(0.2 * 8 * 24, rel=0.01)),
        ("small", "input", pytest.approx(12, rel=0.01)),
        ("short", "input", None),
        ("blind", "unknown", None),
        ("broken", "unreadable", None),
        ("healthy", "healthy", 0),
    ]
    assert rows[0].captured == "8 ranks, 3.00 s"
    assert "w.1.pt.trace.json.gz" in rows[4].finding


def test_a_device_loses_at_most_24_hours_a_day_however_findings_overlap(tmp_path, monkeypatch):
    def thrice(run):
        diagnosis = diagnose(run)
        return replace(diagnosis, findings=diagnosis.findings * 3)

    monkeypatch.setattr(review_rows, "diagnose", thrice)
    write_dated_run(tmp_path / "overlapping", 2, 0.5, ranks=2)

    (row,) = rows_of(tmp_path)

    assert (row.device_hours_per_day, row.loss_share) == (48, 1)
    assert row.hours_by_cause == {"input": pytest.approx(48)}


def test_run_json_names_the_job_and_a_change_to_it_shows(tmp_path):
    write(tmp_path / "run", 60)
    for owner, price in (("vision", 2), ("speech", 0.5)):
        notes = {"job": "nightly", "owner": owner, "commit": "abc", "price_per_device_hour": price}
        (tmp_path / "run/run.json").write_text(json.dumps(notes))

        (row,) = rows_of(tmp_path)

        assert (row.job, row.owner, row.commit) == ("nightly", owner, "abc")
        assert row.price_per_device_hour == price


def test_a_run_from_a_clock_that_is_ahead_is_listed_as_todays(tmp_path):
    write(tmp_path, 60)
    ahead = (datetime.now() + timedelta(days=3)).astimezone().isoformat()

    assert replace(rows_of(tmp_path)[0], date=ahead).day <= date.today()


def test_all_samples_are_ranked_in_one_table(samples):
    rows = {row.run: row for row in rows_of(samples)}

    assert len(rows) > 70
    assert "unreadable" not in {row.verdict for row in rows.values()}
    assert all((row.device_hours_per_day or 0) <= 24 * row.devices for row in rows.values())
    assert rows["pytorch/public/nccl_2_of_128"].captured.startswith("2 of 128 ranks, 1.2")
