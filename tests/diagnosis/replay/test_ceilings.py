import numpy as np
import pytest

from profiling import ProfileError
from profiling.diagnosis.replay import current_setup, predict, recommend
from profiling.wording.replay import warnings
from tests.diagnosis.replay.jobs import STEPS, pipeline_run, run_of

FULL_AT_ONCE = [16] * 40 + [12, 4, 0]
# With the worker's own queue, 32 rows take 8 samples to pile up and 4 to be used: 1.5× the pace.
FILLS_SLOWLY = [0, 0, 0, 0, 1, 5, 9, 13] + [16] * 32 + [12, 4, 0]
NEVER_DRAINS = [16] * 40


def predicted(run, **change):
    return predict(run, run.devices[0], **change)


def test_the_workers_are_the_bottleneck_operators():
    run = pipeline_run(FULL_AT_ONCE)

    setup, prediction = current_setup(run.devices[0]), predicted(run, workers=2)

    assert (setup.operator, setup.workers, setup.workers_from) == (1, 1, "operator")
    assert prediction.speedup == pytest.approx(2)
    assert prediction.low > 1.8
    assert warnings(prediction) == []
    assert recommend(run, run.devices[0]).workers == 3


def test_a_source_whose_queue_fills_slowly_takes_over():
    run = pipeline_run(FILLS_SLOWLY)

    prediction = predicted(run, workers=4)

    assert prediction.speedup == pytest.approx(1.5, rel=0.03)
    assert "Operator 2's queue filled slowly" in warnings(prediction)[0]
    assert recommend(run, run.devices[0]).workers == 2


@pytest.mark.parametrize(
    "run", [pipeline_run(NEVER_DRAINS), pipeline_run(FULL_AT_ONCE, first_batch=500)]
)
def test_a_source_whose_pace_is_hidden_widens_the_range(run):
    prediction = predicted(run, workers=2)

    assert prediction.low < 1.35 < 1.95 < prediction.speedup
    assert "may take over" in warnings(prediction)[0]


def test_a_source_with_busy_workers_takes_over():
    prediction = predicted(pipeline_run(FULL_AT_ONCE, cpu_cores=(0, 0.02, 0.8)), workers=3)

    assert prediction.speedup == pytest.approx(1.25)


def test_a_full_cpu_cuts_the_gain_only_of_a_cpu_bound_operator():
    host = {"cores": 4, "host_cpu_share": 0.95}
    decoding = predicted(pipeline_run(FULL_AT_ONCE, cpu_cores=(0, 1, 0), **host), workers=2)
    reading = predicted(pipeline_run(FULL_AT_ONCE, **host), workers=2)

    assert decoding.speedup == pytest.approx(1.2)
    assert "CPU has no room" in warnings(decoding)[0]
    assert reading.speedup == pytest.approx(2)
    assert "95% busy" in warnings(reading)[0]


def test_a_slow_transfer_is_not_cured_by_workers():
    table = {"duration_ms": [30.0] * 50, "wait_ms": 20.0, "transfer_wait_ms": 20.0}

    prediction = predicted(run_of(table, framework="MindSpore"), workers=8, current_workers=1)

    assert prediction.speedup == pytest.approx(1)


def test_a_pausing_source_gains_from_deeper_queues_despite_hiccups():
    wait_ms = np.zeros(STEPS)
    wait_ms[[60, 180]], wait_ms[[50, 170]] = 200, 3
    run = run_of({"duration_ms": 10 + wait_ms, "wait_ms": wait_ms}, framework="MindSpore")

    assert predicted(run, prefetch=32).speedup > 1.1
    assert predicted(run, workers=4, current_workers=1).speedup < 1.05


def test_an_operator_needs_a_worker():
    with pytest.raises(ProfileError, match="from 1 to 1,024, not 0"):
        predicted(pipeline_run(FULL_AT_ONCE), workers=0)


def test_a_source_whose_pace_has_only_a_lower_bound_is_worded_as_one():
    (warning,) = warnings(predicted(pipeline_run(FULL_AT_ONCE), workers=8))

    assert "can run at 4.20× today's pace or more" in warning
