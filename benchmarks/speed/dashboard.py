"""The rows that are measured in a browser, against the real server."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median

from playwright.sync_api import Browser

from tests.server import ANNOUNCEMENT, running_process

from . import data
from .measuring import Measurement, expect, scratch_folder, watching_memory
from .peers import RELEASE, last_release
from .places import ROOT
from .table import Line, faster, fits, scales
from .viewer import Viewer, chromium

_FEW_STEPS, _MANY_STEPS = 1000, 1_000_000
_RANKS = 1024
_PAGES = ("Get-next", "Device queue", "Iterations", "Cluster", "Overview")
_CHANGES = ("page", "device", "range")
_ROUNDS = 3
_MOST_CHART_BYTES = 10**6


def browser() -> Iterator[Line]:
    runs = {steps: data.long_run(steps) for steps in (_FEW_STEPS, _MANY_STEPS)}
    with chromium() as own, _server(*runs.values()) as (url, _):
        viewers = {steps: Viewer(own) for steps in runs}
        for steps, viewer in viewers.items():
            viewer.open(f"{url}/get_next?run={runs[steps].name}&device=0")
        spike = _highest_wait(viewers[_MANY_STEPS])
        for viewer in viewers.values():
            viewer.change_page(_PAGES[-1])
        seconds = _time_changes(viewers)

    for change in _CHANGES:
        few, many = (seconds[steps, change] for steps in runs)
        page = max(_PAGES, key=lambda page: many[page] / few[page])
        work = f"Changing {change} on 1M steps, on the worst page ({page})"
        yield scales(work, many[page], "1,000 steps", few[page], 2)
    few_bytes, many_bytes = (max(viewer.chart_bytes) for viewer in viewers.values())
    ours, beside = f"{many_bytes / 1000:.0f} kB", f"1,000 steps: {few_bytes / 1000:.0f} kB"
    yield Line("… the largest chart", ours, beside, ours, "< 1 MB", many_bytes < _MOST_CHART_BYTES)
    planted = data.spike_step(_MANY_STEPS)
    seen = spike[0] == planted and spike[1] > data.SPIKE_MS / 2
    ours, beside = f"highest point at step {spike[0]:,.0f}", f"planted at step {planted:,}"
    yield Line("… a one-step spike", ours, beside, "drawn" if seen else "lost", "visible", seen)


def page_change() -> Iterator[Line]:
    """The two releases take turns, so noise hits both. The first round only warms them up."""
    path, taken = data.long_run(_FEW_STEPS), defaultdict(list)
    with chromium() as own, _server(path) as new, _server(path, checkout=last_release()) as old:
        viewers = {"ours": Viewer(own), RELEASE: Viewer(own)}
        for viewer, (url, _) in zip(viewers.values(), (new, old), strict=True):
            viewer.open(url)
        for page in _PAGES * (1 + _ROUNDS):
            for side, viewer in viewers.items():
                taken[side, page].append(viewer.change_page(page))
    for (side, page), seconds in taken.items():
        print(f"{side:>9}, {page}: {' '.join(f'{s:.2f}' for s in seconds)} s")
    ours, earlier = (
        Measurement(mean(median(taken[side, page][1:]) for page in _PAGES), 0, None)
        for side in viewers
    )
    yield faster("Changing page on 1,000 steps, the mean of five pages", ours, RELEASE, earlier, 2)


def ranks() -> Iterator[Line]:
    with chromium() as own:
        for name, cluster in data.CLUSTERS.items():
            ours, earlier = (
                _open_cluster_page(own, cluster(_RANKS), _RANKS, checkout)
                for checkout in (ROOT, last_release())
            )
            work = f"{_RANKS:,} ranks × 1,000 steps of {name}, to the Cluster page"
            yield faster(work, ours, RELEASE, earlier, 4)
            yield fits("… the server's peak memory", ours, RELEASE, earlier, 2000)


def many_ranks_page() -> Iterator[Line]:
    with chromium() as own:
        few, many = (
            _open_cluster_page(own, data.mindspore_cluster(count, data.STEPS_OF_MANY_RANKS), count)
            for count in data.MANY_RANKS
        )
    work = f"10,000 ranks × {data.STEPS_OF_MANY_RANKS} steps of MindSpore, to the Cluster page"
    yield scales(work, many.seconds, "1,000 ranks", few.seconds, 12)
    yield fits("… the server's peak memory", many, "1,000 ranks", few, 2000)
    seen = f"▲ rank {data.STARVED_RANK}" in many.result
    ours, beside = f"a heat map of {len(many.result)} rows", f"planted on rank {data.STARVED_RANK}"
    yield Line("… the straggler", ours, beside, "own row" if seen else "lost", "visible", seen)


@contextmanager
def _server(*paths: Path, checkout: Path = ROOT) -> Iterator[tuple[str, Callable[[], float]]]:
    """With an empty cache. Yields its URL, and a function for its peak memory so far."""
    command = [sys.executable, "-m", "profiling", "serve", "--port", 0, "--no-browser", *paths]
    with scratch_folder() as cache:
        environment = {"STALLSCOPE_CACHE_DIR": str(cache)}
        server = running_process(command, ANNOUNCEMENT, env=environment, cwd=checkout)
        with server as (process, announced), watching_memory(process.pid) as peak_mb:
            yield announced[1], peak_mb


def _time_changes(viewers: dict[int, Viewer]) -> dict[tuple[int, str], dict[str, float]]:
    """Median seconds by size and change, then page. The sizes take turns, so noise hits both."""
    taken: dict[tuple[int, str, str], list[float]] = defaultdict(list)
    for page in _PAGES * _ROUNDS:
        for steps, viewer in viewers.items():
            taken[steps, "page", page].append(viewer.change_page(page))
            taken[steps, "device", page].append(viewer.change_device())
            taken[steps, "range", page].append(viewer.change_range())
    medians: dict[tuple[int, str], dict[str, float]] = defaultdict(dict)
    for (steps, change, page), seconds in sorted(taken.items()):
        medians[steps, change][page] = median(seconds)
        print(f"{steps:>9,} steps, {change} on {page}: {' '.join(f'{s:.2f}' for s in seconds)} s")
    return medians


def _highest_wait(viewer: Viewer) -> tuple[float, float]:
    (line,) = (trace for trace in viewer.first_chart() if trace["name"] == "Wait")
    return max(zip(line["x"], line["y"], strict=True), key=lambda point: point[1])


def _open_cluster_page(own: Browser, path: Path, count: int, checkout: Path = ROOT) -> Measurement:
    """Its result is the labels of the heat map's rows."""
    with _server(path, checkout=checkout) as (url, peak_mb):
        viewer = Viewer(own)
        measurement = Measurement(viewer.open(f"{url}/cluster"), peak_mb(), viewer.row_labels())
        heat_map, *_ = viewer.first_chart()
        expect(heat_map["type"] == "heatmap", "no heat map was drawn")
        text = viewer.text()
        claims = f"Rank {data.STARVED_RANK} waits for data", f"the other {count - 1:,}"
        expect(all(claim in text for claim in claims), f"the page says: {text[:300]}")
        viewer.close()
    return measurement
