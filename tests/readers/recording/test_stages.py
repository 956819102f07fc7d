from dataclasses import replace

import pytest

from profiling.analysis.workers import Limit
from profiling.catalog import open_run
from profiling.demo.recorded_job import Job, write_job
from profiling.diagnosis import diagnose
from profiling.diagnosis.replay import Lever
from profiling.readers.recording.stages import Call, stage_of_loading, stage_of_step
from tests.readers.recording.writing import Writer

FETCHER = "torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch"
FOLDER = [FETCHER, "torchvision.datasets.folder:DatasetFolder.__getitem__"]
COMPOSE = [*FOLDER, "torchvision.transforms.transforms:Compose.__call__"]
MODULE = "torch.nn.modules.module:Module._call_impl"
DECODE = ["torchvision.datasets.folder:pil_loader", "PIL.Image:Image.convert"]
DECODE += ["PIL.ImageFile:ImageFile.load"]
CROP = [
    MODULE,
    "torchvision.transforms.transforms:RandomResizedCrop.forward",
    "PIL.Image:Image.resize",
]


def calls(*names):
    pairs = (name.rpartition(":")[::2] for name in names)
    return [
        Call("file.py", function, module or "__main__", not module) for module, function in pairs
    ]


@pytest.mark.parametrize(
    ("stack", "name", "kind"),
    [
        ([*FOLDER, *DECODE], "decoding in pil_loader", "decoding"),
        ([*COMPOSE, *CROP], "RandomResizedCrop", "transform"),
        (
            [
                *COMPOSE,
                "torchvision.transforms.v2._transform:Transform.forward",
                "torchvision.transforms.v2._color:ColorJitter.transform",
            ],
            "ColorJitter",
            "transform",
        ),
        (
            [
                FETCHER,
                "monai.data.dataset:Dataset._transform",
                "monai.transforms.compose:Compose.__call__",
                "monai.transforms.transform:apply_transform",
                "monai.transforms.spatial.dictionary:Spacingd.__call__",
                "monai.transforms.spatial.array:Spacing.__call__",
            ],
            "Spacingd",
            "fixed_transform",
        ),
        ([*COMPOSE, "blur", "PIL.Image:Image.filter"], "blur", "dataset"),
        (
            [FETCHER, "Rows.__getitem__", "Rows.__getitem__.<listcomp>"],
            "Rows.__getitem__",
            "dataset",
        ),
        (
            [FETCHER, "Rows.__getitem__", "socket:SocketIO.readinto"],
            "reading in Rows.__getitem__",
            "reading",
        ),
        ([FETCHER, "torch.utils.data._utils.collate:default_collate"], "collating", "collating"),
        ([FETCHER, "pad"], "pad", "collating"),
        (
            ["torch.utils.data.sampler:BatchSampler.__iter__", "ByLength.__iter__"],
            "sampling",
            "sampling",
        ),
        (["multiprocessing.queues:Queue._feed"], "handing batches over", "hand_over"),
    ],
)
def test_a_loading_stack_is_cut_where_its_author_would(stack, name, kind):
    assert stage_of_loading(calls(*stack)) == (name, kind)


@pytest.mark.parametrize(
    ("stack", "name"),
    [
        (["main", MODULE, "Net.forward", "torch.nn.functional:linear"], "forward"),
        (["main", "torch._tensor:Tensor.backward"], "backward"),
        (["main", "torch.optim.adam:Adam.step"], "optimizer"),
        (["main", "logging:Logger.info"], "logging"),
        (["main", "PlotCallback.on_step_end"], "callbacks"),
        (["main", "histograms"], "histograms"),
        (["transformers.trainer:Trainer.training_step", "reward.<listcomp>.<genexpr>"], "reward"),
    ],
)
def test_the_rest_of_a_step_has_stages_too(stack, name):
    assert stage_of_step(calls(*stack), "model" if name == "forward" else "host").name == name


@pytest.mark.parametrize("caller", [["<module>@9"], ["<module>@9", "lightning:Trainer.fit"]])
def test_library_loading_gets_stages_and_never_the_line_around_it(tmp_path, caller):
    job = Writer(tmp_path)
    for _ in range(10):
        job.train(3, wait_ms=80, inside=[*FOLDER, *DECODE], caller=caller)
        job.train(1, wait_ms=80, inside=[*COMPOSE, *CROP], caller=caller)

    finding = job.summary()["findings"][0]

    assert finding["hot_lines"] == []
    assert [(stage["name"], stage["ms_per_sample"]) for stage in finding["stages"]] == [
        ("decoding in pil_loader", pytest.approx(7.5)),
        ("RandomResizedCrop", pytest.approx(2.5)),
    ]
    assert "The loader is made at `train.py:3`" in finding["evidence"]


def test_a_function_that_decodes_is_not_named_twice_alike(tmp_path):
    job = Writer(tmp_path)
    for _ in range(10):
        job.train(3, wait_ms=80, inside=[*FOLDER, *DECODE])
        job.train(1, wait_ms=80, inside=[*FOLDER, DECODE[0]])

    evidence = job.summary()["findings"][0]["evidence"]

    assert "7.50 ms in decoding (`pil_loader`) and 2.50 ms in the rest of `pil_loader`" in evidence


def test_an_import_inside_a_fetch_is_no_stage_of_the_dataset():
    importing = Call("<frozen importlib._bootstrap>", "_find_and_load", None, False)
    stack = [*calls(*FOLDER), importing, *calls("PIL.ImageOps:<module>")]

    assert stage_of_loading(stack) == ("importing", "importing")


@pytest.mark.parametrize(("dispatches", "sample_ms"), [(False, 10.0), (True, 2.5)])
def test_a_rank_that_loads_for_all_has_all_their_samples(tmp_path, dispatches, sample_ms):
    job = Writer(tmp_path, world_size=4, dispatches=dispatches)
    job.train(20, wait_ms=80, inside=[*FOLDER, *DECODE])

    (stage,) = job.summary()["findings"][0]["stages"]

    assert stage["ms_per_sample"] == pytest.approx(sample_ms)


@pytest.mark.parametrize("pattern", ["warm_up", "epoch_start", "spikes"])
def test_lone_steps_give_no_time_for_a_sample_where_workers_load_ahead(tmp_path, pattern):
    write_job(tmp_path, Job(workers=2))
    steady = diagnose(open_run(tmp_path)).top

    lone = replace(steady, shape=replace(steady.shape, pattern=pattern))

    assert steady.stages[0].ms_per_sample > 0
    assert {stage.ms_per_sample for stage in lone.stages} == {None}


@pytest.mark.parametrize(("kind", "because"), [("storage", None), ("cores", "compute_threads")])
def test_a_slow_beginning_is_no_cold_cache_where_cores_are_short(tmp_path, kind, because):
    write_job(tmp_path, Job(workers=2))
    steady = diagnose(open_run(tmp_path)).top

    early = replace(steady, shape=replace(steady.shape, pattern="cold_start"))
    vars(early)["limit"] = Limit(kind=kind, busy_workers=2, because=because)

    assert (early.actions[0].kind == "local_copy") == (kind == "storage")


@pytest.mark.parametrize("speedup", [1.04, 1.3])
def test_colliding_threads_get_their_cure_once_whatever_the_replay_says(tmp_path, speedup):
    write_job(tmp_path, Job(workers=2))
    finding = replace(diagnose(open_run(tmp_path)).top)
    vars(finding)["limit"] = Limit(kind="cores", busy_workers=2, because="compute_threads")
    gain = replace(finding.gain, speedup=speedup, low=0.7, workers=2, compute_threads=1)
    vars(finding)["judgement"] = replace(
        finding.judgement, first="workers", workers=Lever("unknown", gain)
    )

    assert sum("compute_threads" in action.settings for action in finding.actions) == 1


def test_a_line_inside_the_fetch_is_hot(tmp_path):
    job = Writer(tmp_path)
    job.train(20, wait_ms=80, inside=[FETCHER, "Rows.__getitem__@5"])

    assert [hot["line"] for hot in job.summary()["findings"][0]["hot_lines"]] == [5]


def test_a_trainers_own_chores_are_not_blamed_on_the_call_that_starts_it(tmp_path):
    job, loop = Writer(tmp_path), ["<module>@9", "transformers.trainer:Trainer.train"]
    for _ in range(20):
        job.train(1, caller=loop)
        job.spend(40, [*loop, "transformers.trainer:Trainer.log", "wandb.sdk:Run.log"])

    summary = job.summary()

    assert summary["findings"][0]["hot_lines"] == []
    assert "Run `logging` less often" in summary["next_action"]
