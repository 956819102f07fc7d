"""Traces that break other viewers, from the file to the summary."""

import gzip
import json
import random

import numpy as np
import pytest

from profiling import ProfileError, open_run, summarize
from tests.readers.traces import FETCH, document, kernel, loop, operator, span, write


def summary_of(path):
    return summarize(open_run(path))


def figures(summary):
    """Each device's id, step count, step time and wait share."""
    return [
        (device["id"], device["iterations"], device["mean_step_ms"], device["wait_share"])
        for device in summary["devices"]
    ]


def usual(*ids, steps=20):
    return [(number, steps, pytest.approx(100), pytest.approx(0.4)) for number in ids]


def top_finding(summary):
    finding = summary["findings"][0]
    return finding["cause"], finding["pattern"], finding["devices"]


def write_job(folder, waits_ms, computes_ms):
    """A row per rank and a column per step. The ranks of a cluster meet in an all-reduce."""
    waits_ms, computes_ms = np.broadcast_arrays(np.atleast_2d(waits_ms), computes_ms)
    ranks = len(waits_ms)
    steps_ms = (waits_ms + computes_ms).max(axis=0) + (5 if ranks > 1 else 0)
    for rank in range(ranks):
        events, at = [], 0
        rows = np.column_stack([waits_ms[rank], computes_ms[rank], steps_ms]).tolist()
        for number, (wait, compute, step) in enumerate(rows):
            events += [span(f"ProfilerStep#{number}", at, step), span(FETCH, at, wait)]
            events.append(operator("aten::addmm", at + wait, compute))
            if ranks > 1:
                own = wait + compute
                events.append(span("gloo:all_reduce", at + own, step - own, tid=8))
            at += step
        write(folder / f"rank{rank}.json", events, rank=rank, world_size=ranks)
    return folder


def test_padding_changes_no_figure(tmp_path):
    padding = [operator("aten::add", 50 + 100 * (n % 20), 1, note="x" * 99) for n in range(15_000)]
    plain = summary_of(write(tmp_path / "plain" / "trace.json", loop(20)))
    padded = summary_of(write(tmp_path / "padded" / "trace.json", padding + loop(20)))
    assert padded["devices"] == plain["devices"]


@pytest.mark.parametrize("cat", ["cpu_op", "user_annotation"])
def test_the_loaders_time_is_not_zero(tmp_path, cat):
    summary = summary_of(write(tmp_path / "trace.json", loop(20, cat=cat)))
    assert (figures(summary), summary["verdict"]) == (usual(0), "input")


def test_without_fetches_the_wait_is_not_recorded(tmp_path):
    summary = summary_of(write(tmp_path / "trace.json", loop(20, fetch=None)))
    assert (figures(summary), summary["verdict"]) == ([(0, 20, 100, None)], "unknown")
    assert "not recorded" in summary["sentence"]
    assert "stallscope record" in summary["next_action"]


def test_without_step_marks(tmp_path):
    summary = summary_of(write(tmp_path / "fetches" / "trace.json", loop(20, marks=False)))
    assert figures(summary) == usual(0)
    assert "inferred" in summary["notices"][0]
    with pytest.raises(ProfileError, match=r"prof\.step\(\)"):
        summary_of(write(tmp_path / "neither" / "trace.json", loop(marks=False, fetch=None)))


def test_steps_marked_twice_and_a_stub(tmp_path):
    copies = [kernel(f"ProfilerStep#{n}", 100 * n, 60, "gpu_user_annotation") for n in range(21)]
    events = [*loop(20), *copies, span("ProfilerStep#21", 2000, 0.05)]
    summary = summary_of(write(tmp_path / "trace.json", events))
    assert figures(summary) == usual(0)
    assert "step 21 is a stub" in summary["notices"][0]


def test_two_files_without_ranks(tmp_path):
    for name in ("a.json", "b.json"):
        write(tmp_path / name, loop(20))
    assert figures(summary_of(tmp_path)) == usual(0, 1)


def test_an_absent_rank(tmp_path):
    for rank in (0, 1, 3):
        write(tmp_path / f"{rank}.json", loop(20), rank=rank)
    summary = summary_of(tmp_path)
    assert figures(summary) == usual(0, 1, 3)
    assert "rank 2 is absent" in summary["notices"][0]


def test_two_cycles(tmp_path):
    for first in (1, 31):
        write(tmp_path / f"host_7.{first}.pt.trace.json", loop(10, first), rank=0)
    assert figures(summary_of(tmp_path)) == usual(0)


@pytest.mark.parametrize("name", [rb"C:\Users\x", b"a\xff\x01b"])
def test_a_broken_name_in_a_folder_of_another_script(tmp_path, name):
    content = document([*loop(20), operator("NAME", 50, 1)]).replace(b"NAME", name)
    write(tmp_path / "训练 数据" / "run é" / "trace.json", content)
    summary = summary_of(tmp_path)
    assert (figures(summary), summary["run"]) == (usual(0), "训练 数据/run é")
    assert len(summary["notices"]) == 1


@pytest.mark.parametrize(
    "style",
    [{}, {"sort_keys": True, "indent": "\t"}, {"separators": (" , ", " : ")}],
)
def test_a_bare_list_in_any_order_and_style(tmp_path, style):
    events = random.Random(0).sample(loop(20), 60)
    summary = summary_of(write(tmp_path / "list.json", json.dumps(events, **style).encode()))
    assert (figures(summary), summary["notices"]) == (usual(0), [])


def test_stamps_as_text_and_no_closing_bracket(tmp_path):
    events = [event | {"ts": f"{event['ts']}.491"} for event in loop(20, cat="cpu_op")]
    summary = summary_of(write(tmp_path / "trace_view.json", json.dumps(events).encode()[:-1]))
    assert figures(summary) == usual(0)
    assert "cut off" in summary["notices"][0]


def test_an_empty_and_a_halved_export_beside_good_ranks(tmp_path):
    for rank in (0, 1):
        write(tmp_path / f"rank{rank}.json.gz", loop(20), rank=rank)
    whole = gzip.compress(document(loop(20), rank=3))
    (tmp_path / "rank2.json.gz").touch()
    (tmp_path / "rank3.json.gz").write_bytes(whole[: len(whole) // 2])
    summary = summary_of(tmp_path)
    assert figures(summary)[:2] == usual(0, 1)
    for name in ("rank2.json.gz", "rank3.json.gz"):
        assert any(notice.startswith(name) for notice in summary["notices"])


def test_a_lightning_log_and_an_empty_folder(tmp_path):
    with pytest.raises(ProfileError, match=r"Looked for .*PyTorch traces"):
        summary_of(tmp_path)
    trace = write(tmp_path / "version_0" / "fit-profile.17.pt.trace.json", loop(20))
    write(trace.with_name("events.out.tfevents.17.host"), b"\x18\0\0\0")
    write(trace.with_name("hparams.yaml"), b"{}\n")
    for path in (trace, trace.parent, tmp_path):
        assert figures(summary_of(path)) == usual(0)


def test_one_slow_batch_in_four(tmp_path):
    summary = summary_of(write_job(tmp_path, [400, 0, 0, 0] * 20, 100))
    (device,), (finding,) = summary["devices"], summary["findings"]
    assert (device["wait_share"], device["get_next"]["p50_ms"]) == (0.5, 0)
    assert (finding["pattern"], finding["period"]) == ("periodic", 4)
    assert "num_workers=8" in finding["advice"]
    assert "prefetch" in json.dumps(finding)


@pytest.mark.parametrize(
    ("waits_ms", "computes_ms", "cause", "pattern"),
    [
        (np.linspace(0, 80, 200), 100, "input", "drift"),
        (0.5, np.linspace(100, 180, 200), "compute", "drift"),
        (np.repeat([0.5, 60], 100), 100, "input", "shift"),
    ],
)
def test_a_job_that_gets_slower(tmp_path, waits_ms, computes_ms, cause, pattern):
    summary = summary_of(write_job(tmp_path, waits_ms, computes_ms))
    assert top_finding(summary) == (cause, pattern, [0])
    if pattern == "shift":
        assert summary["findings"][0]["from_step"] == 100


def test_pauses_on_a_random_rank(tmp_path):
    chance, computes_ms = np.random.default_rng(0), np.full((8, 200), 100)
    computes_ms[chance.integers(8, size=20), chance.choice(200, 20, replace=False)] += 300
    summary = summary_of(write_job(tmp_path, 0.5, computes_ms))
    assert top_finding(summary) == ("compute", "rotating", [])
    assert "garbage collection" in json.dumps(summary["findings"][0]).lower()


@pytest.mark.parametrize(
    ("more_wait_ms", "more_compute_ms", "blamed"),
    [(50, 0, [("input", [1])]), (0, 50, [("compute", [1])]), (0, 0, [])],
)
def test_a_rank_that_reaches_the_all_reduce_late(tmp_path, more_wait_ms, more_compute_ms, blamed):
    late = np.zeros((4, 30))
    late[1] = 1
    write_job(tmp_path, 0.5 + late * more_wait_ms, 60 + late * more_compute_ms)
    findings = summary_of(tmp_path)["findings"]
    assert [(finding["cause"], finding["devices"]) for finding in findings] == blamed
