"""What the replay predicts, assumes and warns of, in sentences."""

import math
from collections.abc import Mapping
from pathlib import PurePath

from ..diagnosis.replay import Judgement, Prediction, Remark
from ..quantities import counted, duration, number, whole_percent

_HALF = "The low end keeps half of the saved time."
_SENTENCES = {
    "workers_from_profile": "The loader has {workers} now, as recorded.",
    "workers_from_operator": "Operator {operator} is the slowest and has {workers} now.",
    "workers_from_period": "The loader probably has {workers} now, judging by the rhythm of its "
    "stalls.",
    "workers_from_user": "The loader has {workers} now, as you said.",
    "workers_stay": "The workers stay as they are.",
    "same_loads": "Each batch costs a worker as much as it does now, and batches arrive in order.",
    "same_steps": "The rest of the job is like the {steps} replayed.",
    "default_prefetch": "The prefetch depth is the default, {prefetch}, now.",
    "exposed_only": "Only the part of the wait that idles the accelerator can be saved.",
    "all_ranks": "Every rank gets the change, and all wait for the slowest.",
    "whole_job": "The gain is of the whole job's time, training and evaluation together.",
    "count_not_used": "The profile records {workers}, so your count is not used.",
    "too_few_cores": "Ending the stall takes {workers}; this process has {cores}.",
    "few_steps": "The profile has only {steps} to replay.",
    "little_to_gain": "The loader's pace hardly holds this job up, so there is little to gain.",
    "loads_hidden": "The workers keep up much of the time, so the profile does not show how busy "
    "they are. The range covers lightly and heavily loaded ones.",
    "nothing_prefetched": "Without workers nothing is prefetched.",
    "runs_ahead": "The accelerator may be at work while the loop waits, and the profile does not "
    "show it. The gain is an upper bound.",
    "host_work": "The accelerator also idles {share} of the time outside the wait, so host work "
    f"may take over, and workers compete with it. {_HALF}",
    "unseen_peers": "The profile does not show every other rank's own work, and a slower one "
    f"would take over. {_HALF}",
    "past_cores": "This process has {cores} for {workers}. More workers than cores help only if "
    "loading mostly waits for storage.",
    "busy_host": "The host's CPU was {share} busy, which leaves little room for more workers.",
    "threads_collide": "The model computes on {threads} threads, which stall when a worker takes "
    "one of their cores. Leave it {left}, with `torch.set_num_threads({left})`.",
    "fewer_threads": "The recording does not show how much the model gains from its threads. The "
    "range covers both ends, and `stallscope tune` measures it.",
    "no_free_core": "The loading is already short of cores, so more workers gain nothing.",
    "no_free_shard": "The data gives work to only {busy} of the {workers}, so more of them gain "
    "nothing.",
    "repeats_data": "The dataset is an iterable that is not known to split its data among "
    "workers, so more of them may only repeat it. No gain is counted for them.",
    "shards_may_run_out": f"Workers beyond the number of shards would have no work. {_HALF}",
    "slow_hand_over": "The workers are ahead, and the time goes into handing batches over, so "
    "more of them gain nothing.",
    "may_be_hand_over": "Nearly every batch waits. That may be the time to hand it over, which "
    "more workers do not shorten. `stallscope record` tells the two apart.",
    "storage_may_saturate": "The workers mostly wait for storage, so they need no core each. The "
    "storage may not answer more of them as fast.",
    "threads_take_turns": "The workers are threads, which take turns wherever they run Python "
    f"code. {_HALF}",
    "operator_out_of_cpu": "Operator {operator} is CPU-bound and the CPU has no room: it uses "
    "{used} cores, and {free} of the {cores} are free.",
    "slow_source": "Operator {source}'s queue filled slowly, so what feeds operator {operator} "
    "may take over at about {pace}× today's pace.",
    "busy_operator": "Operator {operator}'s workers are already {share} busy, so it takes over.",
    "hidden_operators": "Operator {operator} hides how fast the others are, and one of them may "
    f"take over. {_HALF}",
}
_SOURCE_AT_LEAST = (
    "What feeds operator {operator} can run at {least}× today's pace or more. The profile does "
    "not show how much more, so it may take over."
)


def assumptions(prediction: Prediction) -> list[str]:
    return [_sentence(remark) for remark in prediction.assumptions]


def warnings(prediction: Prediction) -> list[str]:
    return [_sentence(remark) for remark in prediction.warnings]


def outcome(prediction: Prediction, halved_line: str | None = None) -> list[str]:
    """The answer to a what-if."""
    change = f"{halved_line} taking half the time" if halved_line else _change(prediction)
    up_to = "up to " if prediction.upper_bound else ""
    return [
        f"With {change}, expect {up_to}{prediction.speedup:.2f}× the "
        f"throughput ({prediction.low:.2f}× to {prediction.high:.2f}×).",
        f"A step would take {duration(prediction.step_ms_after)}; "
        f"it takes {duration(prediction.step_ms_before)} now.",
    ]


def recommendation(judgement: Judgement) -> str | None:
    """None where the replay cannot tell."""
    if (best := judgement.best) is not None:
        up_to = "up to " if best.upper_bound else ""
        return f"Recommended: {_change(best)}, for {up_to}{best.speedup:.2f}×{condition(best)}."
    if judgement.workers.effect == judgement.prefetch.effect == "useless":
        return "Neither more workers nor a deeper prefetch would make this job faster."
    return None


def measured(workers: int, speedup: float, is_gain: bool) -> str:
    """A tuning's trial, against the run that is shown."""
    remark = "" if is_gain else ", which is no gain"
    return f"With {counted(workers, 'worker')}, a trial measured {speedup:.2f}×{remark}."


def which_loader(settings: Mapping[str, object]) -> str:
    which = settings.get("name")
    if "file" in settings and "line" in settings:
        which = f"made at {PurePath(str(settings['file'])).name}:{float(str(settings['line'])):.0f}"
    return f"This is for the {settings.get('activity')} loader, {which}."


def _change(prediction: Prediction) -> str:
    now, workers = prediction.current, prediction.workers
    deeper = prediction.prefetch != now.prefetch
    parts = []
    if workers is not None and (workers != now.workers or not deeper):
        parts.append(counted(workers, "worker"))
    if deeper or not parts:
        parts.append(f"a prefetch depth of {prediction.prefetch}")
    if prediction.compute_threads is not None:
        parts.append(counted(prediction.compute_threads, "compute thread"))
    return " and ".join(parts)


def condition(prediction: Prediction) -> str:
    now = prediction.current
    if any(remark.code == "past_cores" for remark in prediction.warnings):
        return ", if the workers mostly wait for storage"
    # No rhythm shows this count, and a busy host makes several workers look like one.
    if now.workers_from == "period" and now.workers == 1:
        return ", if there is 1 worker now"
    return ""


def _sentence(remark: Remark) -> str:
    unbounded = math.isinf(remark.numbers.get("pace", 0))
    template = _SOURCE_AT_LEAST if unbounded else _SENTENCES[remark.code]
    return template.format_map({name: _words(name, n) for name, n in remark.numbers.items()})


def _words(name: str, value: float) -> str:
    if name in ("workers", "cores", "steps"):
        return counted(int(value), name.removesuffix("s"))
    if name == "share":
        return whole_percent(value)
    return number(value) if name in ("used", "free", "pace", "least") else str(int(value))
