import numpy as np
import pandas as pd
import pytest

from profiling.readers.fetch_steps import SENDER_LEAD_BATCHES, attach_fetches, ready_on_host


@pytest.mark.parametrize("table", [dict, pd.DataFrame])
def test_waits_are_summed_per_step_and_a_fetch_outside_the_steps_has_none(table):
    steps = table({"iteration": np.array([7, 8, 9])})
    fetches = table({"wait_ms": np.array([1.0, 2.0, 4.0, 8.0])})
    steps, fetches = attach_fetches(steps, fetches, None, np.array([0, 0, 2, -1]), complete=False)
    np.testing.assert_array_equal(steps["wait_ms"], [3, np.nan, 4])
    assert fetches["iteration"].tolist() == [7, 7, 9, pd.NA]


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize(("beyond_the_lead", "is_transfer"), [(0, False), (1, True)])
def test_a_lone_wait_near_a_stop_of_the_pipeline_is_no_transfer(side, beyond_the_lead, is_transfer):
    wait_ms, get_ms, level = np.zeros(400), np.ones(400), np.full(400, 16)
    stop = 200 + side * (SENDER_LEAD_BATCHES + beyond_the_lead)
    wait_ms[200], get_ms[stop], level[stop] = 500, 500, 0
    batches = {"get_ms": get_ms, "push_ms": np.ones(400), "level": level}
    assert ready_on_host({"wait_ms": wait_ms}, batches)[200] == is_transfer
