import pandas as pd

from profiling.charts.wait_charts import level_chart


def test_a_short_queue_has_ticks_at_whole_batches():
    table = pd.DataFrame({"iteration": [1, 2, 3], "level": [2, 0, 1]})

    assert level_chart(table, "level").layout.yaxis.dtick == 1
