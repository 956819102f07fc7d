import json
from collections import UserDict, defaultdict

import numpy as np
import pytest

from profiling.recorder import batches
from profiling.recorder.journal import Journal

EIGHT = np.zeros((8, 3), np.float32)


@pytest.mark.parametrize(
    ("batch", "members"),
    [
        (EIGHT, [["", "float32", [8, 3]]]),
        ([EIGHT, np.zeros(8, np.int64)], [["0", "float32", [8, 3]], ["1", "int64", [8]]]),
        ({"inputs": UserDict(image=EIGHT)}, [["inputs.image", "float32", [8, 3]]]),
        ({"clips": [EIGHT] * 5}, [["clips", "list", [5]], ["clips.0", "float32", [8, 3]]]),
        (["text"] * 64, [["", "list", [64]]]),
        ({"s3://bucket/key?token=1": EIGHT}, [["?", "float32", [8, 3]]]),
    ],
)
def test_a_shape_is_written_once_and_holds_no_data(batch, members):
    journal = Journal(0, print)
    shapes = batches.Shapes(journal)

    ids = [shapes.id_of(batches.shape_of(one)) for one in (batch, "no array", batch)]

    assert ids == [0, -1, 0]
    assert json.loads(journal._take()) == {"event": "shapes", "rows": [[0, members]]}


class OnDevice:
    is_cpu, ndim = False, 2

    def count_nonzero(self):
        return 7


@pytest.mark.parametrize(
    ("batch", "tokens"),
    [
        ({"attention_mask": np.array([[1, 1, 0], [1, 0, 0]])}, 3),
        ({"attention_mask": np.ones((2, 1, 3, 3))}, -1),  # of pairs, not of tokens
        ({"attention_mask": OnDevice()}, -1),
        (EIGHT, -1),
    ],
)
def test_tokens_are_counted_only_on_the_host(batch, tokens):
    assert batches.count_tokens(batch) == tokens


def test_looking_for_tokens_leaves_the_batch_as_it_was():
    batch = defaultdict(list)

    assert (batches.count_tokens(batch), batch) == (-1, {})
