"""A seed gives a job's plan and its right answer. Seeds go through the kinds in turn."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from random import Random

_SAVE_MS_PER_MEGABYTE, _PIPE_MS_PER_MEGABYTE = 1.5, 7.0  # roughly; they only size a run


@dataclass(frozen=True, kw_only=True)
class Plan:
    framework: str  # a function of train.py
    seconds: float  # of training, roughly
    step_ms: float
    batch_size: int
    accumulation: int = 1
    epochs: int = 1
    epoch_steps: int = 0
    evaluation_batches: int = 0
    workers: int = 0
    slow_activity: str = "training"  # whose loader has the workers and the cost
    slow_rank: int = 0
    cost: str | None = None
    load_ms: float = 0.0  # per batch
    hot_share: float = 1.0
    one_shard: bool = False
    one_core: bool = False
    batch_megabytes: int = 0
    period: int = 1
    log_ms: float = 0.0
    checkpoint_megabytes: int = 0


@dataclass(frozen=True)
class Answer:
    verdicts: tuple[str, ...]
    activity: str | None = None
    limit: str | None = None
    hot: str | None = None  # the word after `# hot:` on its line


def _lasting(plan: Plan, step_ms: float) -> Plan:
    """With as many steps of this length as fill the run."""
    return replace(plan, epoch_steps=max(30, round(1000 * plan.seconds / step_ms)) // plan.epochs)


def _loading(rng: Random, plan: Plan, cost: str, workers: int, step_load_ms: float) -> Plan:
    load_ms = step_load_ms / plan.accumulation
    return replace(
        plan, cost=cost, workers=workers, load_ms=load_ms, hot_share=rng.uniform(0.6, 0.9)
    )


def _thread_or(rng: Random, plan: Plan, *workers: int) -> int:
    fixed = {"grain": 1, "nodes": 1, "function": 0, "ddp": 0}
    return fixed.get(plan.framework, rng.choice(workers))


def healthy(rng: Random, plan: Plan) -> tuple[Plan, Answer]:
    plan = replace(plan, step_ms=rng.uniform(70, 110))
    if workers := _thread_or(rng, plan, 0, 1) if plan.accumulation == 1 else 0:
        plan = _loading(rng, plan, "decode", workers, plan.step_ms * rng.uniform(0.1, 0.35))
    elif rng.random() < 0.7:
        plan = replace(plan, epochs=2, evaluation_batches=rng.randint(2, 5))
    return _lasting(plan, plan.step_ms), Answer(("healthy",))


def _short_of_cpu(rng: Random, plan: Plan, cost: str) -> tuple[Plan, Answer]:
    workers = _thread_or(rng, plan, 0, 1)
    load_ms = plan.step_ms * (rng.uniform(1.7, 3.5) if workers else rng.uniform(0.4, 2.5))
    plan = _loading(rng, plan, cost, workers, load_ms)
    answer = Answer(("input",), "training", "cpu", cost)
    return _lasting(plan, load_ms + plan.step_ms * (not workers)), answer


def decoding(rng: Random, plan: Plan) -> tuple[Plan, Answer]:
    return _short_of_cpu(rng, plan, "decode")


def tokenising(rng: Random, plan: Plan) -> tuple[Plan, Answer]:
    return _short_of_cpu(rng, plan, "tokenise")


def slow_reads(rng: Random, plan: Plan) -> tuple[Plan, Answer]:
    workers, slowdown = rng.randint(0, 3), rng.uniform(1.7, 3)
    plan = _loading(rng, plan, "read", workers, plan.step_ms * (slowdown * workers or slowdown - 1))
    plan = replace(plan, hot_share=rng.uniform(0.8, 0.95))
    return _lasting(plan, slowdown * plan.step_ms), Answer(
        ("input",), "training", "storage", "read"
    )


def too_many_workers(rng: Random, plan: Plan) -> tuple[Plan, Answer]:
    one_core, cost = rng.random() < 0.3, rng.choice(["decode", "tokenise"])
    workers, load_ms = rng.randint(3 if one_core else 5, 8), plan.step_ms * rng.uniform(5, 8)
    plan = replace(_loading(rng, plan, cost, workers, load_ms), one_core=one_core)
    answer = Answer(("input",), "training", "cores", cost)
    return _lasting(plan, (load_ms + plan.step_ms) / (2 - one_core)), answer


def few_shards(rng: Random, plan: Plan) -> tuple[Plan, Answer]:
    load_ms, cost = plan.step_ms * rng.uniform(1.7, 3), rng.choice(["decode", "tokenise"])
    plan = replace(_loading(rng, plan, cost, rng.randint(2, 4), load_ms), one_shard=True)
    return _lasting(plan, load_ms), Answer(("input",), "training", "shards", cost)


def hand_over(rng: Random, plan: Plan) -> tuple[Plan, Answer]:
    plan = replace(plan, workers=rng.randint(1, 2), batch_megabytes=rng.randint(8, 20))
    answer = Answer(("input", "transfer"), "training", "hand_over")
    return _lasting(
        replace(plan, accumulation=1), _PIPE_MS_PER_MEGABYTE * plan.batch_megabytes
    ), answer


def logging(rng: Random, plan: Plan) -> tuple[Plan, Answer]:
    period, extra = rng.choice([1, 1, rng.randint(4, 10)]), rng.uniform(0.7, 2)
    plan = replace(plan, period=period, log_ms=period * extra * plan.step_ms)
    return _lasting(plan, (1 + extra) * plan.step_ms), Answer(("compute",), "training", hot="log")


def checkpoints(rng: Random, plan: Plan) -> tuple[Plan, Answer]:
    plan = replace(plan, period=rng.randint(6, 12), checkpoint_megabytes=rng.randint(120, 260))
    step_ms = plan.step_ms + _SAVE_MS_PER_MEGABYTE * plan.checkpoint_megabytes / plan.period
    return _lasting(plan, step_ms), Answer(("compute",), "checkpoint", hot="save")


def evaluation(rng: Random, plan: Plan) -> tuple[Plan, Answer]:
    cost, batches = rng.choice(["decode", "tokenise"]), rng.randint(5, 10)
    workers = 0 if plan.framework == "trainer" else rng.randint(0, 1)
    plan = replace(plan, epochs=3, evaluation_batches=batches, slow_activity="evaluation")
    plan = _loading(rng, plan, cost, workers, plan.accumulation * rng.uniform(400, 900) / batches)
    return _lasting(plan, 2 * plan.step_ms), Answer(("input",), "evaluation", "cpu", cost)


_KINDS = [
    (plant, framework)
    for plant, frameworks in (
        (healthy, "plain trainer lightning accelerate grain ddp"),
        (decoding, "plain lightning grain nodes"),
        (tokenising, "trainer accelerate function"),
        (slow_reads, "plain lightning ddp"),
        (too_many_workers, "plain trainer"),
        (few_shards, "plain lightning"),
        (hand_over, "plain accelerate"),
        (logging, "plain lightning ddp"),
        (checkpoints, "plain accelerate"),
        (evaluation, "plain lightning trainer"),
    )
    for framework in frameworks.split()
]
KINDS, SECONDS = len(_KINDS), 3.5


def truth(seed: int, seconds: float = SECONDS) -> dict[str, object]:
    rng = Random(seed)
    plant, framework = _KINDS[seed % KINDS]
    plan, answer = plant(
        rng,
        Plan(
            framework=framework,
            seconds=seconds,
            step_ms=rng.uniform(20, 40),
            batch_size=rng.choice([4, 8, 16]),
            accumulation=1 if framework in ("grain", "ddp") else rng.choice([1, 1, 2, 4]),
            slow_rank=rng.randint(0, 1) if framework == "ddp" else 0,
        ),
    )
    return {
        "name": f"{seed}-{plant.__name__}-{framework}",
        "plan": asdict(plan),
        "answer": asdict(answer) | {"line": answer.hot and _line_of(answer.hot)},
    }


def _line_of(hot: str) -> tuple[str, int]:
    return next(
        (name, number)
        for name in ("costs.py", "train.py")
        for number, text in enumerate(Path(__file__).with_name(name).read_text().split("\n"), 1)
        if text.endswith(f"# hot: {hot}")
    )
