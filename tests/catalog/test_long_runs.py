"""A long recording, read in part, must say what it says when it is read whole."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from profiling import ProfileError, find_runs, open_run, summarize, wording
from profiling.catalog import Catalog, long_runs
from profiling.cli import check
from profiling.diagnosis import compare, diagnose, side_of
from profiling.diagnosis.long_runs import unread_ms
from profiling.diagnosis.time_budget import all_input_share
from profiling.model import Outline
from profiling.review.reasons import seconds_by_reason
from tests.readers.recording import long_job
from tests.readers.recording.long_job import MINUTE_US, LongJob, Player, Trouble

READ, LOG = Trouble(20, 24, "read", 1_000_000), Trouble(70, 72, "log", 700_000)
MANY = tuple(Trouble(minute, minute + 1, "read", 2_000_000) for minute in range(5, 80, 5))
RARE_SAVES = LongJob(minutes=90, save_every=2000, save_us=3 * 10**8)
JOBS = {
    "healthy": LongJob(minutes=100, troubles=(READ, LOG)),
    "starved": LongJob(minutes=80, troubles=(Trouble(0, 80, "read", 300_000),)),
    "starved from half-way": LongJob(minutes=80, troubles=(Trouble(50, 80, "read", 400_000),)),
    "saving": LongJob(minutes=80, save_every=400, save_us=70_000_000, evaluation_batches=30),
    "without updates": LongJob(minutes=80, has_updates=False, troubles=(READ,)),
    "evaluating in its training loader": LongJob(
        minutes=100, save_every=500, evaluation_batches=120, evaluation_loader=0, troubles=(READ,)
    ),
    "two tasks": LongJob(minutes=80, training_loaders=2, troubles=(READ,)),
    "one long stall": LongJob(minutes=80, troubles=(Trouble(30, 30.008, "read", 700_000_000),)),
    "killed": LongJob(minutes=80, end={"reason": "killed"}),
    "running": LongJob(minutes=80, end={}),
    "straggler": LongJob(minutes=30, world_size=12, troubles=(Trouble(0, 30, "read", 200_000, 7),)),
    "hang": LongJob(minutes=40, world_size=12, hangs_on_rank=5, end={}),
    "one rank's incident": LongJob(
        minutes=30, world_size=12, troubles=(Trouble(20, 21, "log", 600_000, 10),)
    ),
}


@pytest.fixture(scope="module")
def start_of(tmp_path_factory):
    top = tmp_path_factory.mktemp("long")

    def written(name):
        start = top / name / "start-001"
        return start if start.exists() else JOBS[name].write(start)

    return written


@pytest.fixture
def in_part(monkeypatch):
    def opened(start, **choices):
        monkeypatch.setattr(long_runs, "WHOLE_UP_TO_WEIGHT", 0)
        ranks = min(len(list(start.glob("*_recording_*.minutes-*"))), long_runs.MOST_RANKS)
        monkeypatch.setattr(long_runs, "EXCERPT_WEIGHT", 30_000 if ranks == 1 else 100_000)
        return open_run(start, **choices)

    return opened


def told(summary):
    top = next(iter(summary["findings"] or summary["incidents"]), {})
    lines = [line["line"] for line in top.get("hot_lines", [])[:1]]
    hang = summary["hang"] and summary["hang"]["device"]
    return summary["verdict"], summary["ended"]["how"], hang, top.get("limit"), lines


@pytest.mark.parametrize("name", JOBS)
def test_an_excerpt_gives_the_verdict_the_times_and_the_hours_of_the_whole(start_of, in_part, name):
    whole = open_run(start_of(name))
    part = in_part(start_of(name))

    assert whole.outline is None
    assert len(part.tables["iterations"]) < len(whole.tables["iterations"]) / 2
    expected, found = summarize(whole), summarize(part)
    assert told(found) == told(expected)
    assert found["excerpt"]["of_steps"] == pytest.approx(expected["devices"][0]["iterations"], 0.02)
    step_ms = expected["after_warm_up"]["step_ms"]
    assert found["after_warm_up"]["step_ms"] == pytest.approx(step_ms, rel=0.02)
    total_s = expected["time"]["total_s"]
    assert len(found["incidents"]) == len(expected["incidents"])
    assert found["time"]["total_s"] == pytest.approx(total_s, abs=1)
    assert found["time"] == pytest.approx(expected["time"], abs=0.01 * total_s)
    hours = [seconds_by_reason(run, diagnose(run), with_warm_up=True) for run in (whole, part)]
    for reason in {*hours[0], *hours[1]}:
        assert hours[1].get(reason, 0) == pytest.approx(hours[0].get(reason, 0), abs=0.03 * total_s)


@pytest.mark.parametrize("end", [{}, {"reason": "killed"}])
def test_a_hang_counts_as_one_in_the_hours(tmp_path, in_part, end):
    start = LongJob(minutes=40, hangs_on_rank=0, end=end).write(tmp_path / "start-001")

    for run in (open_run(start), in_part(start)):
        seconds = seconds_by_reason(run, diagnose(run), with_warm_up=True)
        assert seconds["hung"] == pytest.approx(600, abs=10)
        assert sum(seconds.values()) == pytest.approx(2400, abs=10)


@pytest.mark.parametrize("minutes", [10, 14])
def test_a_hang_is_the_first_thing_to_fix_also_before_any_step(cli, tmp_path, minutes):
    LongJob(minutes=minutes, hangs_on_rank=0, end={"reason": "killed"}).write(
        tmp_path / "job/start-001"
    )
    report = tmp_path / "review.json"

    cli("report", tmp_path / "job", "--review", "--output", report)

    review = json.loads(report.read_text())
    assert review["lost_device_hours"]["hung"] == pytest.approx(1 / 6, rel=0.03)
    assert review["device_hours"] == pytest.approx(minutes / 60, rel=0.03)
    assert review["jobs"][0]["actions"][0]["reason"] == "hung"


@pytest.mark.parametrize("is_whole", [True, False])
def test_each_incident_has_its_time_cost_reason_and_line(start_of, in_part, is_whole):
    run = (open_run if is_whole else in_part)(start_of("healthy"))
    slow_store, slow_log = diagnose(run).incidents

    began_s = slow_store.began_at.timestamp() - long_job.STARTED_NS / 1e9
    assert began_s == pytest.approx(60 * READ.from_minute, abs=2)
    assert (slow_store.lost_ms, slow_log.lost_ms) == pytest.approx((160_000, 70_000), rel=0.02)
    assert slow_store.finding.limit.kind == "storage"
    assert slow_store.finding.hot_lines[0].line == long_job.READ_LINE
    assert slow_log.finding.is_host_work
    assert slow_log.finding.hot_lines[0].line == long_job.LOG_LINE


def test_an_incident_too_long_to_read_has_its_whole_cost(start_of, in_part, monkeypatch):
    (expected,) = diagnose(open_run(start_of("starved from half-way"))).incidents
    monkeypatch.setattr(long_runs, "INCIDENT_WEIGHT", 1)
    long_runs._place_of_excerpt.cache_clear()

    (found,) = diagnose(in_part(start_of("starved from half-way"))).incidents

    assert found.step_range == pytest.approx(expected.step_range, abs=2)
    assert found.lost_ms == pytest.approx(expected.lost_ms, rel=0.02)
    assert found.duration_ms == pytest.approx(expected.duration_ms, rel=0.02)


def test_the_rank_at_fault_is_among_those_that_are_read(start_of, in_part):
    run = in_part(start_of("straggler"))
    (incident,) = diagnose(in_part(start_of("one rank's incident"))).incidents

    assert (len(run.devices), len(run.outline.ranks)) == (8, 12)
    assert diagnose(run).top.devices == (7,)
    assert (incident.finding.devices, incident.finding.hot_lines[0].line) == ((10,), 44)
    assert [notice.code for notice in run.notices] == ["excerpt"]


@pytest.mark.parametrize("name", ["saving", "without updates", "running", "straggler"])
def test_any_range_has_the_steps_of_the_whole_under_their_own_numbers(start_of, in_part, name):
    whole = open_run(start_of(name)).devices[-1]
    names = ["iteration", "duration_ms", "gap_ms", "wait_ms", "checkpoint_ms"]
    expected = whole.iterations[names].set_index("iteration")
    last = expected.index[-1]

    for first, until in ((1, 30), (390, 810), (last - 500, last - 499), (last - 40, last)):
        device = in_part(start_of(name), steps=(first, until), device=whole.id).device(whole.id)
        found = device.iterations[names].set_index("iteration")
        pd.testing.assert_frame_equal(found.loc[first:until], expected.loc[first:until], atol=30)


def test_follow_shows_the_latest_steps_as_segments_close(tmp_path):
    start = tmp_path / "start-001"
    start.mkdir()
    player = Player(LongJob(minutes=0), start, 0)
    player.train_until(1 * MINUTE_US)
    catalog = Catalog([tmp_path])
    (source,) = catalog.sources()

    for minutes in (1.5, 2.5, 3.2, 45, 45.2, 46.5):
        player.train_until(minutes * MINUTE_US)
        player.flush()
        source = catalog.refreshed(source)
        run = catalog.load(source, follow=True)
        numbers = run.devices[0].iterations["iteration"]
        assert (numbers.iloc[-1], diagnose(run).ended) == (player.steps, "running")
        assert len(numbers) == player.steps if minutes < 20 else len(numbers) < 3200
        assert numbers.diff().max() == 1


@pytest.mark.parametrize("read", ["whole", "in part"])
def test_one_ranks_damaged_files_hide_no_other(start_of, in_part, tmp_path, read):
    start = shutil.copytree(start_of("straggler"), tmp_path / "start-001")
    (start / "stallscope_recording_1.minutes-000000.csv").write_text("start_us\nsoon\n")
    (start / "stallscope_recording_2.jsonl").unlink()
    segments = start / "stallscope_recording_7.segments-000000.gz"
    content = bytearray(segments.read_bytes())
    content[len(content) // 2] ^= 0xFF
    segments.write_bytes(content)

    run = (open_run if read == "whole" else in_part)(start)

    text = json.dumps(summarize(run)["notices"])
    assert "recording_1.minutes-000000.csv: it is not as the recorder wrote it" in text
    assert "stallscope_recording_2.jsonl is missing beside it" in text
    assert "recording_7.segments-000000.gz: it is missing, cut off or damaged" in text
    assert 7 in [device.id for device in run.devices]


def test_a_first_file_that_was_copied_alone_says_what_it_lacks(start_of, tmp_path):
    shutil.copy(start_of("killed") / "stallscope_recording_0.jsonl", tmp_path)

    with pytest.raises(ProfileError, match=r"stallscope_recording_0\.\* beside it are missing"):
        open_run(tmp_path)


def test_near_its_bound_a_recording_drops_stacks_and_keeps_every_step(tmp_path):
    start = LongJob(minutes=250, most_mb=1, workers=8).write(tmp_path / "start-001")

    run = open_run(start)

    steps, stacks = run.devices[0].iterations, run.devices[0].stacks
    assert sum(path.stat().st_size for path in start.iterdir()) < 1.1e6
    assert steps["iteration"].diff().max() == 1
    assert 0 < stacks["iteration"].max() < 0.7 * len(steps)
    assert any("later stacks were not kept" in notice for notice in run.notices)


def test_thin_samples_make_no_rank_late_and_keep_the_cost_of_a_slow_line(tmp_path):
    job = LongJob(minutes=6, step_us=100_000, world_size=4)
    healthy = summarize(open_run(job.write(tmp_path / "healthy")))
    job = LongJob(minutes=12, step_us=50_000, troubles=(Trouble(5, 6, "log", 50_000),))
    steps = open_run(job.write(tmp_path / "logging")).devices[0].iterations

    assert healthy["after_warm_up"]["input_share"] < 0.005
    is_slow = steps["duration_ms"] > 75
    assert steps["host_ms"][is_slow].mean() == pytest.approx(50, rel=0.15)
    assert steps["host_ms"][~is_slow].mean() < 1


@pytest.mark.parametrize("is_whole", [True, False])
def test_an_incidents_cure_comes_from_its_own_steps(start_of, in_part, is_whole):
    run = (open_run if is_whole else in_part)(start_of("healthy"))

    action = diagnose(run).incidents[0].finding.actions[0]

    assert (action.settings["num_workers"] > 2, action.speedup > 1.5) == (True, True)


def test_the_gate_counts_what_an_excerpt_leaves_out(start_of, in_part):
    in_part(start_of("one long stall"))

    def exit_code(percent):
        options = [str(start_of("one long stall")), "--max-wait", percent]
        return CliRunner().invoke(check.app, options).exit_code

    assert (exit_code("13"), exit_code("16")) == (1, 0)


def test_a_comparison_counts_the_incidents_that_an_excerpt_leaves_out(tmp_path, in_part):
    troubles = tuple(Trouble(minute, minute + 5, "read", 1_000_000) for minute in (10, 35, 60))
    jobs = {"a": LongJob(minutes=80), "b": LongJob(minutes=80, troubles=troubles)}
    runs = [in_part(job.write(tmp_path / name / "start-001")) for name, job in jobs.items()]

    comparison = compare(*(side_of(run, diagnose(run)) for run in runs))

    # In 15 of its 80 minutes, B has a third of its pace.
    assert comparison.speedup.value == pytest.approx(70 / 80, rel=0.01)
    assert (comparison.verdict, comparison.main_source) == ("slower", "input")


def test_a_comparison_counts_saves_too_rare_to_lie_in_an_excerpt(tmp_path, in_part, monkeypatch):
    jobs = {"a": LongJob(minutes=80), "b": RARE_SAVES}
    starts = [job.write(tmp_path / name / "start-001") for name, job in jobs.items()]
    in_part(starts[0])
    monkeypatch.setattr(long_runs, "EXCERPT_WEIGHT", 3000)
    runs = list(map(open_run, starts))

    comparison = compare(*(side_of(run, diagnose(run)) for run in runs))

    assert not runs[1].tables["iterations"].get("checkpoint_ms", np.zeros(1)).any()
    assert comparison.speedup.value == pytest.approx(70 / 90, rel=0.02)
    assert (comparison.verdict, comparison.main_activity) == ("slower", "checkpoint")


@pytest.mark.parametrize(
    "job",
    [
        LongJob(minutes=80, troubles=MANY),
        JOBS["one long stall"],
        LongJob(minutes=40, world_size=3, troubles=(Trouble(20, 28, "read", 1_000_000, 2),)),
        LongJob(minutes=100, save_every=3000, evaluation_batches=1200, evaluation_loader=0),
    ],
    ids=["more incidents than are listed", "one stall", "a peer's wait", "ends on an evaluation"],
)
def test_an_excerpts_means_and_gate_are_those_of_the_whole(tmp_path, in_part, job):
    def figures(run):
        diagnosis = diagnose(run)
        side = side_of(run, diagnosis, 0)
        measures = {one.key: one.after for one in compare(side, side).measures}
        return measures | {"gate": all_input_share(diagnosis, run.device(0))}

    start = job.write(tmp_path / "start-001")
    whole, part = figures(open_run(start)), figures(in_part(start))

    assert part["mean_step_ms"] == pytest.approx(whole["mean_step_ms"], rel=0.02)
    assert part["p95_wait_ms"] == pytest.approx(whole["p95_wait_ms"], abs=1)
    for key in ("wait_share", "gate"):
        assert part[key] == pytest.approx(whole[key], abs=0.005)


def test_an_excerpt_of_the_first_minute_stands_for_no_other():
    minutes = pd.DataFrame({"last_step": [4, 8, 12], "steps": 4, "training_ms": [40.0, 80, 120]})
    numbers, step_ms = np.arange(1, 9), np.repeat([10.0, 20.0], 4)

    for count in (4, 8):
        outline = Outline(minutes=minutes, waits_ms=None, ranks=(0,), steps_read=(1, count))
        more_ms = unread_ms(outline, minutes["training_ms"], numbers[:count], step_ms[:count])
        assert step_ms[:count].mean() + more_ms == pytest.approx(25)


def test_costly_saves_outside_the_excerpt_are_no_health(tmp_path, in_part, monkeypatch):
    start = RARE_SAVES.write(tmp_path / "start-001")
    in_part(start)
    monkeypatch.setattr(long_runs, "EXCERPT_WEIGHT", 3000)

    diagnosis = diagnose(open_run(start))

    assert (diagnosis.top, wording.label(diagnosis)) == (None, "Checkpoint-bound")
    assert wording.sentence(diagnosis).startswith("Saving takes 23% of the time.")
    assert wording.next_action(diagnosis).startswith("Save less often")


def test_pieces_do_not_overlap_after_a_damaged_segment(start_of, in_part, tmp_path):
    start = shutil.copytree(start_of("running"), tmp_path / "start-001")
    file = min(start.glob("*.segments-*"))
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 255
    file.write_bytes(content)
    whole = open_run(start)
    in_part(start)

    pieces = long_runs.in_pieces(find_runs(start)[0], rank=0)

    fetches = sum(len(piece.tables["fetches"]) for piece in pieces)
    assert fetches == pytest.approx(len(whole.tables["fetches"]), abs=3)


@pytest.mark.parametrize("name", ["saving", "running", "without updates", "straggler"])
def test_an_export_holds_every_fetch_of_every_rank(cli, start_of, in_part, tmp_path, name):
    def exported(folder):
        code, *_ = cli("export", start_of(name), "--format", "mindspore", "--output", folder)
        assert code == 0
        return {file.name: np.loadtxt(file, usecols=(1, 2, 3)) for file in folder.iterdir()}

    whole = exported(tmp_path / "whole")
    in_part(start_of(name))
    in_pieces = exported(tmp_path / "in pieces")

    assert in_pieces.keys() == whole.keys()
    for file_name, rows in whole.items():
        start_ns, end_ns, level = in_pieces[file_name].T
        # Without updates, the end of a piece's last step is only estimated.
        np.testing.assert_allclose(start_ns, rows[:, 0], rtol=0, atol=1e7)
        np.testing.assert_array_equal(end_ns - start_ns, rows[:, 1] - rows[:, 0])
        np.testing.assert_array_equal(level, rows[:, 2])


def test_a_long_evaluation_at_the_end_is_no_stall(tmp_path, in_part):
    start = tmp_path / "start-001"
    LongJob(minutes=40, save_every=4700, evaluation_batches=4000).write(start)

    told = summarize(in_part(start, steps=(4000, 4700)))

    assert "lost_events" not in told["notice_codes"]
    assert told["time"]["evaluation_s"] == pytest.approx(2000, rel=0.01)


def test_a_rank_that_ends_early_hides_nothing_of_the_others(tmp_path, in_part):
    job = LongJob(minutes=60, world_size=2, troubles=(Trouble(45, 47, "read", 1_000_000),))
    replace(job, minutes=25, end={"reason": "size"}).write(tmp_path / "start-001", ranks=[0])

    run = in_part(job.write(tmp_path / "start-001", ranks=[1]))

    assert (run.outline.last_step > 6000, len(diagnose(run).incidents)) == (True, 1)


def test_a_slowdown_in_the_latest_lines_is_an_incident(tmp_path, in_part):
    start = tmp_path / "start-001"
    start.mkdir()
    player = Player(LongJob(minutes=0), start, 0)
    player.train_until(40 * MINUTE_US)
    while player.files._open.text_bytes:
        player.train_until(player.now_us + 1)
    player.job = LongJob(minutes=0, troubles=(Trouble(0, 99, "read", 3_000_000),))
    player.train_until(player.now_us + 45_000_000)
    player.flush()

    (incident,) = diagnose(in_part(start)).incidents

    assert incident.step_range[1] >= player.steps - 1


def test_minutes_that_are_cut_short_get_a_notice(start_of, tmp_path):
    start = shutil.copytree(start_of("killed"), tmp_path / "start-001")
    minutes = start / "stallscope_recording_0.minutes-000000.csv"
    minutes.write_bytes(minutes.read_bytes()[: minutes.stat().st_size // 2])

    assert any("minutes-*.csv: rows are missing" in n for n in open_run(start).notices)
