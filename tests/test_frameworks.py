import itertools
from typing import get_args

import pytest

from profiling.frameworks import Cure, framework_of
from profiling.model import Facts


def all_words(**facts):
    row = framework_of(Facts(**facts))
    return " ".join(row.cure(name) for name in get_args(Cure))


def test_every_combination_has_every_cure():
    for framework, kind, trainer in itertools.product(
        [None, "PyTorch", "MindSpore", "JAX", "TensorFlow"],
        [None, "DataLoader", "nodes", "Grain", "tf.data", "MindSpore", "function"],
        [None, "Trainer", "Accelerate", "Lightning", "Keras"],
    ):
        assert "{" not in all_words(framework=framework, loader_kind=kind, trainer=trainer)


@pytest.mark.parametrize(
    ("facts", "says", "never"),
    [
        ({}, "workers", "num_parallel_workers|num_workers|torch|CheckpointConfig"),
        ({"framework": "MindSpore"}, "num_parallel_workers", "max_rowsize|DatasetCache|torch"),
        ({"framework": "JAX", "loader_kind": "Grain"}, "ReadOptions", "DataLoader|torch"),
        ({"framework": "JAX", "loader_kind": "DataLoader"}, "`num_workers`", "ReadOptions"),
        ({"trainer": "Keras", "loader_kind": "tf.data"}, "num_parallel_calls", "num_workers"),
        ({"trainer": "Trainer", "loader_kind": "DataLoader"}, "`dataloader_num_workers`", "`num_"),
        ({"framework": "PyTorch", "parallel_library": "DDP"}, "no_sync", "reshard"),
        ({"framework": "PyTorch", "parallel_library": "FSDP2"}, "reshard", "no_sync|bucket_cap"),
        ({"framework": "PyTorch"}, "async_save", "no_sync|bucket_cap|num_workers"),
    ],
)
def test_a_row_speaks_its_own_frameworks_words_only(facts, says, never):
    words = all_words(**facts)

    assert says in words
    assert [word for word in never.split("|") if word in words] == []
