"""The rows that time a whole `stallscope summary`, beside the last release's."""

from collections.abc import Iterator
from pathlib import Path

from . import data
from .measuring import Measurement, expect, measure_command, scratch_folder, typical
from .peers import RELEASE, last_release
from .places import ROOT
from .table import Line, faster, fits, scales

_TURNS = 7


def start_up() -> Iterator[Line]:
    path, release = data.long_run(1000), last_release()
    turns = [
        [_summaries(checkout, path, 1)[0] for checkout in (ROOT, release)] for _ in range(_TURNS)
    ]
    ours, earlier = (typical(list(own)) for own in zip(*turns, strict=True))
    expect(ours.result["verdict"] == "input", "the shortage of input was missed")
    yield faster("`summary` on 2 ranks × 1,000 steps, whole process", ours, RELEASE, earlier, 1.5)


def summary_of_ranks() -> Iterator[Line]:
    release = last_release()
    for name, cluster in data.CLUSTERS.items():
        (first, again), earlier = (
            _summaries(checkout, cluster(1024), 2) for checkout in (ROOT, release)
        )
        at_fault = first.result["findings"][0]["devices"]
        expect(at_fault == [data.STARVED_RANK], f"we blame {at_fault}")
        expect(again.result == first.result, "the cache changed the summary")
        work = f"`summary` on 1,024 ranks × 1,000 steps of {name}"
        yield faster(work, first, RELEASE, earlier[0], 4)
        yield faster("… from the cache", again, RELEASE, earlier[1], 5)


def summary_of_many_ranks() -> Iterator[Line]:
    few, many = (
        _summaries(ROOT, data.mindspore_cluster(count, data.STEPS_OF_MANY_RANKS), 1)[0]
        for count in data.MANY_RANKS
    )
    at_fault = many.result["findings"][0]["devices"]
    expect(at_fault == [data.STARVED_RANK], f"we blame {at_fault}")
    work = f"`summary` on 10,000 ranks × {data.STEPS_OF_MANY_RANKS} steps of MindSpore"
    yield scales(work, many.seconds, "1,000 ranks", few.seconds, 12)
    yield fits("… peak memory", many, "1,000 ranks", few, 2000)


def _summaries(checkout: Path, path: Path, count: int) -> list[Measurement]:
    """With an empty cache, and then from it."""
    with scratch_folder() as cache:
        return [measure_command(checkout, ["summary", "--json", path], cache) for _ in range(count)]
