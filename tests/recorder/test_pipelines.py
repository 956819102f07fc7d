import sys
from collections import UserDict
from types import SimpleNamespace

import numpy as np
import pytest

from profiling.recorder.pipelines import count_samples, describe

EIGHT = np.zeros((8, 3))


@pytest.mark.parametrize(
    ("batch", "batch_size", "samples"),
    [
        (EIGHT, None, 8),
        ((EIGHT, EIGHT), 32, 8),  # an epoch's last batch
        (UserDict(names=["a"] * 8, step=np.int64(3), ids=EIGHT), None, 8),
        (([np.zeros((16, 3))] * 8, EIGHT), None, 8),  # clips that were not stacked
        ({"inputs": {"image": EIGHT}}, None, 8),
        (np.zeros((35, 8)), 8, 8),  # time comes first
        (["text"] * 8, 8, 8),
        ("text", None, -1),
    ],
)
def test_samples_are_the_leading_dimension_or_the_batch_size(batch, batch_size, samples):
    assert count_samples(batch, batch_size) == samples


class IterableDataset:
    __module__ = "torch.utils.data.dataset"


class DataLoader:
    __module__ = "torch.utils.data.dataloader"

    def __init__(self, dataset):
        self.dataset = dataset


class Sharded(IterableDataset):
    def __iter__(self):
        worker = self.get_worker_info()
        return iter(self.files[worker.id :: worker.num_workers])


class OnlySeeded(IterableDataset):
    def __iter__(self):
        return iter(self.shuffled(self.get_worker_info().seed))


@pytest.mark.parametrize(
    ("dataset", "iterable", "shards"),
    [(Sharded(), True, True), (OnlySeeded(), True, None), ([1], False, None)],
)
def test_an_iterable_shards_only_on_evidence(dataset, iterable, shards):
    facts = describe(DataLoader(dataset))

    assert (facts["iterable"], facts["shards"]) == (iterable, shards)


@pytest.mark.parametrize(("folder", "shards"), [("/job", None), ("/env/site-packages", True)])
def test_a_datasets_module_of_the_users_own_is_no_library(monkeypatch, folder, shards):
    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(__file__=f"{folder}/datasets.py"))
    stream = type("Stream", (IterableDataset,), {"__module__": "datasets"})

    assert describe(DataLoader(stream()))["shards"] == shards
