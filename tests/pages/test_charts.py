"""What the charts and tables hold."""

import numpy as np
import pandas as pd
import pytest

from profiling.analysis.ranks import align
from profiling.charts.budget import devices_chart
from profiling.charts.comparison_charts import comparison_table, comparison_values, sources_sentence
from profiling.charts.listings import devices_table
from profiling.charts.rank_charts import heat_map, telling_step
from profiling.charts.step_charts import level_chart
from profiling.diagnosis import compare, diagnose, side_of
from tests.runs import device_of, played, run_of, times


def shades(run):
    """Each cell of the compute heat map, from 0 (pale) to 1."""
    cells = heat_map(align(run.devices), "compute", np.arange(len(run.devices))).data[0]
    return (cells.z - cells.zmin) / (cells.zmax - cells.zmin)


def test_the_heat_map_darkens_a_straggler_and_not_jitter():
    compute_ms = times(60, 40, ranks=4, jitter=0.005)
    assert shades(played(times(1, 40, ranks=4), compute_ms)).max() < 0.25

    compute_ms[2] *= 1.3
    found = shades(played(times(1, 40, ranks=4), compute_ms))
    assert found[2].min() > 0.75
    assert found[[0, 1, 3]].max() < 0.25


def test_the_cluster_opens_on_a_step_of_its_finding_and_not_on_warm_up():
    load_ms, compute_ms = times(1, 60, ranks=4), times(60, 60, ranks=4)
    compute_ms[:, 0] = 900
    load_ms[1, 30:] = 40
    run = played(load_ms, compute_ms)

    assert telling_step(align(run.devices), diagnose(run)) > 30


def test_among_many_ranks_the_straggler_is_pointed_at_and_listed_first():
    load_ms = times(1, 20, ranks=100)
    load_ms[70] *= 40
    run = played(load_ms, times(60, 20, ranks=100))
    diagnosis = diagnose(run)

    (arrow,) = devices_chart(diagnosis.timings, "rank", 70).layout.annotations

    assert (arrow.x, arrow.text) == (70, "Rank 70")
    assert devices_table(run, diagnosis)["Rank"].tolist()[:2] == [70, 0]


def test_a_short_queue_has_ticks_at_whole_batches():
    table = pd.DataFrame({"iteration": [1, 2, 3], "level": [2, 0, 1]})

    assert level_chart(table, "level").layout.yaxis.dtick == 1


def compared(*columns):
    runs = [run_of(device_of(own)) for own in columns]
    return compare(*(side_of(run, diagnose(run)) for run in runs))


def test_a_comparison_says_which_side_lacks_a_measure_and_exports_numbers():
    comparison = compared(
        {"wait_ms": np.full(20, 10.0), "rest_ms": 30.0}, {"duration_ms": np.full(20, 30.0)}
    )

    intervals = comparison_table(comparison).set_index("Measure")["95% interval"]

    assert intervals["Mean wait"] == "not recorded in B"
    assert intervals["Device queue full"] == "not recorded in A or B"
    assert comparison_values(comparison)["change"][0] == pytest.approx(-10)


def test_the_sources_of_a_change_leave_rounding_out():
    comparison = compared(
        {"wait_ms": np.full(20, 10.0), "rest_ms": 30.0},
        {"wait_ms": np.full(20, 4.0), "rest_ms": 30.000001},
    )

    assert sources_sentence(comparison) == "Change per step: input −6.00 ms."


def test_no_interval_of_a_share_passes_100_points():
    comparison = compared(
        {"wait_ms": [0.1, 0.1, 0.1, 0.1, 900, 900], "rest_ms": 1.0},
        {"wait_ms": np.full(6, 0.01), "rest_ms": 30.0},
    )

    row = comparison_table(comparison).set_index("Measure").loc["Wait share"]

    assert row["95% interval"].startswith("−100.0 points")
