"""A run whose names would be markup if they were not treated as text."""

from profiling.demo import mindspore
from profiling.demo.simulation import simulate
from tests.runs import times

HOSTILE = "<img src=x onerror=alert(1)>**b**[l](x):red[r]$m$|"


def write_hostile_run(parent):
    run = parent / "run é"
    (timeline,) = simulate(times(30, 40), times(18, 40), workers=1)
    mindspore.write_iterator_mode(run / "profiler", timeline)
    operators = [mindspore.Operator("BatchOp"), mindspore.Operator(HOSTILE)]
    mindspore.write_pipeline(run / "profiler", bottleneck=1, operators=operators)
    return run
