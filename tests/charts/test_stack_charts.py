import json

import pandas as pd
import pytest

from profiling.charts.stack_charts import flame_graph, speedscope_file
from profiling.model import Device

FRAMES = pd.DataFrame(
    [
        (0, -1, "/lib/worker.py", 1, "loop", False),
        (1, 0, "/me/data.py", 8, "<b>item", True),
        (2, 1, "/lib/image.py", 20, "rotate", False),
        (3, 2, "/lib/image.py", 30, "transform", False),
        (4, 3, "/lib/core.py", 40, "load", False),
        (5, 0, "/me/data.py", 9, "<b>item", True),
    ],
    columns=["id", "parent", "file", "line", "function", "own"],
)
SAMPLED = pd.DataFrame({"worker": [0, 0, 1], "frame": [4, 5, 4], "time_ms": [50.0, 20.0, 30.0]})
DEVICE = Device(id=0, frames=FRAMES)


def test_the_flame_graph_keeps_own_lines_with_the_call_and_the_innermost_frame():
    graph = flame_graph(DEVICE, SAMPLED).data[0]

    assert dict(zip(graph.labels, graph.values, strict=True)) == pytest.approx(
        {
            "All sampled time": 100,
            "&lt;b&gt;item (data.py:8)": 80,
            "rotate (image.py)": 80,
            "load (core.py)": 80,
            "&lt;b&gt;item (data.py:9)": 20,
        }
    )


def test_speedscope_gets_whole_stacks_from_the_outside_in_for_each_worker():
    document = json.loads(speedscope_file(DEVICE, SAMPLED, "run"))

    first, second = document["profiles"]

    lines = [frame["line"] for frame in document["shared"]["frames"]]
    assert [[lines[at] for at in stack] for stack in first["samples"]] == [
        [1, 8, 20, 30, 40],
        [1, 9],
    ]
    assert (first["weights"], first["endValue"], first["type"]) == ([50, 20], 70, "sampled")
    assert (second["name"], second["weights"]) == ("Worker 1", [30])
