import numpy as np
import pandas as pd
import pytest

from profiling.analysis.ranks import Cluster, largest_row
from profiling.analysis.steps import Steps


@pytest.mark.parametrize("row_count", [1, 2, 300])
def test_the_largest_row_is_the_first_of_equal_ones(row_count):
    grid = np.random.default_rng(0).integers(200, size=(row_count, 500)).astype(np.float32)
    assert largest_row(grid).tolist() == grid.argmax(axis=0).tolist()


@pytest.mark.parametrize("last_rows", [[4, 5, 6, 7], [4, 6, 5, 7], [4, -1, 6, 7], [-1, 0, 1, 2]])
def test_a_grid_follows_its_rows_in_any_order_and_with_holes(last_rows):
    rows = np.array([[0, 1, 2, 3], last_rows])
    cluster = Cluster((), np.arange(4), Steps(None, pd.DataFrame()), rows)
    np.testing.assert_array_equal(cluster.of(np.arange(8.0)), np.where(rows < 0, np.nan, rows))
