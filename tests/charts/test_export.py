import pandas as pd

from profiling.charts.export import as_cells, as_csv


def test_csv_cells_run_no_formula_and_numbers_stay_numbers():
    table = pd.DataFrame({"name": ["=1+1", "@x", "plain", None], "change": [-1.5, 2, 3, 4]})

    assert as_csv(table).decode("utf-8-sig").split() == [
        "name,change",
        "'=1+1,-1.5",
        "'@x,2.0",
        "plain,3.0",
        ",4.0",
    ]


def test_a_position_in_time_keeps_the_digits_that_tell_rows_apart():
    table = pd.DataFrame({"Start (ms)": [12000.2, 12000.7], "Wait (ms)": [12000.2, 0.12345]})

    assert as_cells(table) == [["12,000", "12,000"], ["12,001", "0.123"]]
