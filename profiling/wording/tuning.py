"""What `stallscope tune` asks, shows along the way, and ends with."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..analysis.estimates import Estimate
from ..diagnosis.gain import LEAST_GAIN
from ..frameworks import framework_of
from ..quantities import counted, duration, number, whole_percent
from ..tuning import (
    MOST_TRIALS,
    ONE_THREAD_ENVIRONMENT,
    THREADS,
    Trial,
    Tuning,
    ceiling_of,
    may_change_workers,
    speedup_of,
    warming_of,
)
from .cures import action_sentence
from .names import line_name
from .stops import stop_sentence
from .verdict import sentence

_THREADS = {
    "compute_threads": "torch.set_num_threads({})",
    "opencv_threads": "cv2.setNumThreads({})",
    "worker_threads": "{} thread in each worker",
}
_FAILURES = {
    "too_short": "ended before its throughput could be measured",
    "crashed": "crashed",
    "hung": "hung",
    "out_of_memory": "ran out of memory",
    "stopped": "was stopped before its throughput could be measured",
}


def risks(sees_every_program: bool) -> str:
    beyond = "what the command sends over the network, as to a remote store or a container daemon"
    if not sees_every_program:
        beyond += (
            ". On this system, so are a shell's or a native library's own writes before and "
            "during training, such as `> train.log`"
        )
    return (
        f"This starts your command up to {MOST_TRIALS} times, ends it early each time, and puts "
        f"your files back. Out of its reach is {beyond}."
    )


def progress(trial: int, steps: int) -> str:
    doing = counted(steps, "step") if steps else "starting"
    return f"Trial {trial} of at most {MOST_TRIALS}: {doing}"


def trial_line(tuning: Tuning, trial: Trial) -> str:
    what = "with one cached batch" if trial.purpose == "ceiling" else _settings(tuning, trial)
    start = f"Trial {trial.number}, {what}{', again' if trial.purpose == 'proof' else ''}"
    if trial.step_ms is None:
        return f"{start}: {_FAILURES[trial.status]}{_last_words(trial)}. Its output: {trial.log}"
    rate = f"{start}: {number(trial.batches_per_second)} batches a second"
    speedup = speedup_of(tuning.trials, trial.settings)
    if trial.purpose != "change" or speedup is None:
        return f"{rate}."
    predicted = "" if trial.predicted is None else f", predicted {trial.predicted:.2f}×"
    return f"{rate}, {speedup.value:.2f}×{predicted}."


def no_baseline(tuning: Tuning) -> str:
    """Why nothing could be tuned."""
    trial = tuning.trials[0]
    if trial.status == "too_short" and not trial.loaders:
        return (
            "The command ended without reading from a loader that Stallscope knows. If a "
            f"function makes its batches, name it with --fetch NAME. Its output: {trial.log}"
        )
    told = f"The command, with its own settings, {_FAILURES[trial.status]}{_last_words(trial)}."
    if trial.status == "hung" and trial.diagnosis is not None and trial.diagnosis.hang:
        told += f" {stop_sentence(trial.diagnosis)}"
    if tuning.cut_short_by == "budget":
        told += " Give it a larger --budget."
    return f"{told} Its output: {trial.log}"


def conclusion(tuning: Tuning) -> list[str]:
    """The answer comes first."""
    lines = _gain(tuning) if tuning.outcome == "gain" else [_no_change(tuning)]
    if later := [*_ceiling(tuning), *_what_remains(tuning), *_limits(tuning)]:
        lines += ["", *later]
    took = f"{counted(len(tuning.trials), 'trial')} took {duration(tuning.seconds * 1000)}."
    return [*lines, "", f"{took} The recordings are in {tuning.chosen.log.parent}."]


def _ceiling(tuning: Tuning) -> list[str]:
    ceiling = ceiling_of(tuning.trials)
    reached = speedup_of(tuning.trials, tuning.chosen.settings)
    if ceiling is None or reached is None:
        if any(trial.purpose == "ceiling" and trial.step_ms for trial in tuning.trials):
            return ["What a perfect loader would gain is unknown, as the batches differ in size."]
        return []
    if tuning.outcome != "gain" and (ceiling.value < LEAST_GAIN or (ceiling.low or 0) <= 1):
        return [
            f"A perfect loader would gain nothing clear: one cached batch gave {_times(ceiling)}."
        ]
    told = f"A perfect loader would give {_times(ceiling)}, as measured with one cached batch."
    is_reached = reached.value * LEAST_GAIN >= ceiling.value
    return [f"{told} So the loader has no more to give." if is_reached else told]


def _what_remains(tuning: Tuning) -> list[str]:
    # A later start is past the caches that the first one filled.
    same = (t for t in tuning.trials[::-1] if t.settings == tuning.chosen.settings and t.step_ms)
    diagnosis = next(same, tuning.chosen).diagnosis
    if diagnosis is None or (top := diagnosis.top) is None:
        return []
    lines = [("This remains. " if tuning.outcome == "gain" else "") + sentence(diagnosis)]
    for hot in top.hot_lines[:1]:
        place = line_name(hot.file, hot.line)
        if place not in lines[-1]:
            lines.append(f"The hot line is {place}, with {whole_percent(hot.share)} of that.")
    # After a trial of the settings, advice on them would only go against what it measured.
    has_tried = any(trial.purpose == "change" for trial in tuning.trials)
    actions = [a for a in top.actions if a.kind != "loader_settings" or not has_tried]
    if ceiling_of(tuning.trials) is not None and top.cause == "input":
        # Its bound is a prediction, and the ceiling was measured.
        actions = [replace(a, high=None) if a.kind.startswith("cheaper") else a for a in actions]
    return lines + [action_sentence(top, action) for action in actions[:1]]


def _limits(tuning: Tuning) -> list[str]:
    lines = []
    rows = [row for row in tuning.loaders if row.get("kind") == "DataLoader"]
    if tuning.outcome != "healthy" and not all(map(may_change_workers, rows)):
        lines.append(
            "An iterable dataset that is not known to split its data among workers gets no second "
            "one: that could repeat the data."
        )
    if (warming := warming_of(tuning.trials)) is not None:
        lines.append(
            f"With its own settings, the script later ran {warming:.2f}× as fast as at first, "
            "as from a file cache that had filled or a machine that was less busy. That is not "
            "counted as a gain."
        )
    stretch = tuning.trials[0].stretch
    if stretch is not None and not stretch.is_whole:
        lines.append("No epoch's end was reached, so these figures are of training steps alone.")
    if tuning.cut_short_by and tuning.outcome != "unproven":
        cause = "You stopped the tuning" if tuning.cut_short_by == "interrupt" else "Time ran out"
        lines.append(f"{cause}, so this is the best of the trials so far.")
    if tuning.outcome == "unfinished" and tuning.cut_short_by == "budget":
        lines.append("The advice above is untested. To try it, give a larger --budget.")
    return lines


def _gain(tuning: Tuning) -> list[str]:
    changed = _changed(tuning, tuning.chosen)
    lines = [f"These changes gave {_times(speedup_of(tuning.trials, tuning.chosen.settings))}:"]
    for row, own in changed:
        where = f"In the {row.get('activity')} DataLoader" if row else "In TrainingArguments"
        if "file" in row:
            where += f" at {line_name(row['file'], int(row['line']) if 'line' in row else None)}"
        if typed := _typed(tuning, {n: v for n, v in own.items() if n not in THREADS}):
            lines += ["", f"{where}:", *(f"    {setting}," for setting in typed)]
    names = {name: value for _, own in changed for name, value in own.items()}
    if calls := {n: v for n, v in names.items() if n in ("compute_threads", "opencv_threads")}:
        lines += ["", "Before training:", *(f"    {call}" for call in _typed(tuning, calls))]
    if "worker_threads" in names:
        variables = " ".join(f"{name}={value}" for name, value in ONE_THREAD_ENVIRONMENT.items())
        lines += [
            "",
            "At the end of the loader's worker_init_fn, for those of these that you use:",
            "    torch.set_num_threads(1)",
            "    cv2.setNumThreads(1)",
            "In the job's environment:",
            f"    {variables}",
        ]
    lines.append("")
    if any(own.get("num_workers") == 0 for _, own in changed):
        lines.append("Remove the loader's prefetch, persistence and timeout, which need workers.")
    if "num_workers" in names:
        lines.append("Another worker count changes the random numbers that are drawn in workers.")
    if any(row.get("iterable") and own.get("num_workers", 0) > 1 for row, own in changed):
        lines.append(
            "The dataset is an iterable whose code seems to split its data among workers. Check "
            "that it does: otherwise this gain is only repeated data."
        )
    if "persistent_workers" in names:
        lines.append("Workers that are kept do not see changes made to the dataset between epochs.")
    return lines if lines[-1] else lines[:-1]


def _times(speedup: Estimate | None) -> str:
    assert speedup is not None
    return f"{speedup.value:.2f}× the throughput ({speedup.low:.2f}× to {speedup.high:.2f}×)"


def _no_change(tuning: Tuning) -> str:
    leader = tuning.leader
    speedup = None if leader is None else speedup_of(tuning.trials, leader.settings)
    if tuning.outcome == "unproven" and leader is not None:
        why = {
            "budget": "time ran out before that could be checked. Give it a larger --budget",
            "interrupt": "you stopped the tuning before that could be checked",
            None: f"the starts varied too much to tell, around {_times(speedup)}",
        }[tuning.cut_short_by]
        if failed := [t for t in tuning.trials if t.purpose == "proof" and t.has_failed]:
            why = (
                f"trial {failed[0].number}, which was to check that, {_FAILURES[failed[0].status]}"
            )
        return f"Unproven: the job seemed faster with {_settings(tuning, leader)}, but {why}."
    if tuning.outcome == "healthy":
        return "This job is healthy. Leave its settings as they are."
    if tuning.outcome == "no_gain" and leader is None:
        return "No gain: no change could be measured. The trials above say what each ran into."
    if tuning.outcome == "no_gain":
        told = "No gain: no trial was faster by more than the noise. Keep the settings as they are."
        assert leader is not None
        return f"{told} The best change, in trial {leader.number}, gave {_times(speedup)}."
    if tuning.outcome == "unfinished":
        return "No other setting was measured."
    if not any(row.get("kind") == "DataLoader" for row in tuning.loaders):
        return "This job reads from no PyTorch DataLoader, so it has no settings to try."
    return "Loader settings cannot help this job."


def _settings(tuning: Tuning, trial: Trial) -> str:
    told = "; ".join(
        ", ".join(_typed(tuning, own))
        + (f" for {row.get('activity')}" if len(tuning.loaders) > 1 and row else "")
        for row, own in _changed(tuning, trial)
    )
    return told or "as it is"


def _changed(tuning: Tuning, trial: Trial) -> list[tuple[dict[str, Any], Mapping[str, int]]]:
    """Each loader that changes. Trainer's arguments hold for all, so they name no loader."""
    changed = [(row, own) for row in tuning.loaders if (own := trial.settings.get(row["name"]))]
    device = tuning.trials[0].device
    if changed and device is not None and device.facts.trainer == "Trainer":
        return [({}, {name: value for _, own in changed for name, value in own.items()})]
    return list(changed)


def _typed(tuning: Tuning, changes: Mapping[str, int]) -> list[str]:
    device = tuning.trials[0].device
    names = {} if device is None else framework_of(device.facts, "DataLoader").settings
    return [
        _THREADS[name].format(value) if name in _THREADS else f"{names[name]}={value}"
        for name, value in changes.items()
    ]


def _last_words(trial: Trial) -> str:
    ending = trial.ending
    if trial.status != "crashed":
        return ""
    told = f" with exit code {ending.exit_code}"
    return f"{told} ({ending.last_words})" if ending.last_words else told
