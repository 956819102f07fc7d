"""The course of a tuning: the baseline, the ceiling, the advice, and the proof of the best."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Literal

from ..diagnosis.gain import LEAST_GAIN
from ..errors import ProfileError
from ..model import Run
from ..recorder.trial.folder import REPEAT_BATCH
from . import changes, gains
from .changes import Proposal
from .kept import put_back_after_crash
from .results import Outcome, Purpose, Trial, Tuning
from .stored import RESULT_NAME, as_json
from .stretch import FEWEST_STEPS, Progress, Stretch, is_long_enough, stretch_for, stretch_so_far
from .trial import Ending, Plan, Settings, TrialRunner

_MOST_CHANGES = 3
MOST_TRIALS = 2 + _MOST_CHANGES + 2 * gains.MOST_PAIRS - 1

_STARTS_OF_A_PROOF = 3  # besides the change's first
_BASELINE_SHARE = 1 / 7  # of the budget, so that the ceiling, a change and its proof fit
_BASELINE_HANG_S, _LEAST_HANG_S, _HANG_OVER_LONGEST_STEP = 300.0, 20.0, 5
_SLOWEST, _SLOWEST_START_UP_S = 3, 60.0  # a trial that takes so many times longer is given up
_WORTH_ANOTHER_TUNING = 1.1


def tune(
    runner: TrialRunner,
    *,
    budget_s: float,
    on_progress: Callable[[int, int], None],
    on_trial: Callable[[Tuning], None],
) -> Tuning:
    """`on_progress` gets a trial's number and steps. The result is stored after every trial."""
    search = _Search(runner, budget_s, on_progress)
    try:
        for trial in search.course():
            search.trials.append(trial)
            on_trial(search.store())
    except ProfileError:
        if not search.trials:
            search.result.unlink()
        raise
    return search.store()


def leader_of(trials: Sequence[Trial]) -> Trial | None:
    """Of the changes that never failed, the smallest that is as good as the best."""
    failed = [trial.settings for trial in trials if trial.has_failed]
    tried = [t for t in trials if t.purpose == "change" and t.step_ms and t.settings not in failed]
    # Once its proof has begun, it stays the leader.
    if proving := [trial for trial in tried if len(gains.starts_of(trials, trial.settings)) > 1]:
        return proving[0]
    best = max((_speedup(trials, trial) for trial in tried), default=0.0)
    as_good = (trial for trial in tried if _speedup(trials, trial) * LEAST_GAIN >= best)
    return min(as_good, key=_size, default=None)


def conclude(trials: Sequence[Trial], was_cut_short: bool) -> tuple[Outcome, Trial | None]:
    baseline, leader = trials[0], leader_of(trials)
    if baseline.step_ms is None:
        return "unfinished", None
    if leader is not None:
        if gains.is_proven(trials, leader.settings):
            return "gain", leader
        least = LEAST_GAIN if was_cut_short else _WORTH_ANOTHER_TUNING
        return "unproven" if _speedup(trials, leader) >= least else "no_gain", leader
    if any(trial.purpose == "change" and trial.status != "stopped" for trial in trials):
        return "no_gain", None
    if baseline.diagnosis is not None and baseline.diagnosis.verdict == "healthy":
        return "healthy", None
    return "unfinished" if was_cut_short else "cannot_help", None


class _Search:
    def __init__(
        self, runner: TrialRunner, budget_s: float, on_progress: Callable[[int, int], None]
    ) -> None:
        self._runner, self._on_progress = runner, on_progress
        self._started_s = monotonic()
        self._budget_s, self._deadline_s = budget_s, self._started_s + budget_s
        self._cut_short_by: Literal["interrupt", "budget"] | None = None
        self.trials: list[Trial] = []
        self.result = _claim_result(runner.options.folder)

    def course(self) -> Iterator[Trial]:
        """The caller adds each trial to `trials` before it asks for the next."""
        yield self._baseline()
        baseline = self.trials[0]
        if baseline.step_ms is None or not changes.tunable_loaders(baseline):
            return
        needed = 1 if self._next_change() is None else 2 + _STARTS_OF_A_PROOF
        if self._has_time_for(needed):
            yield self._ceiling()
        for count in range(_MOST_CHANGES):
            if (proposal := self._next_change()) is None:
                break
            if count and self._best() is not baseline and not self._has_time_for(4):
                break  # what is left is for the proof
            if not self._may_start():
                return
            yield self._change(proposal)
        while (leader := leader_of(self.trials)) is not None:
            own, changed = (len(gains.starts_of(self.trials, s)) for s in ({}, leader.settings))
            has_missed = any(t.purpose == "proof" and not t.step_ms for t in self.trials)
            if has_missed or not gains.needs_more_starts(self.trials, leader.settings):
                return
            if not self._may_start():
                return
            yield self._proof(leader, {} if own < changed else leader.settings)

    def store(self) -> Tuning:
        outcome, leader = conclude(self.trials, self._cut_short_by is not None)
        tuning = Tuning(
            outcome=outcome,
            trials=tuple(self.trials),
            chosen=leader if leader and outcome == "gain" else self.trials[0],
            leader=leader,
            cut_short_by=self._cut_short_by,
            seconds=monotonic() - self._started_s,
        )
        self.result.write_text(json.dumps(as_json(tuning), indent=1), encoding="utf-8")
        return tuning

    def _best(self) -> Trial:
        leader = leader_of(self.trials)
        return leader if leader and _speedup(self.trials, leader) >= LEAST_GAIN else self.trials[0]

    def _next_change(self) -> Proposal | None:
        """From the best trial's advice, unless a perfect loader could add nothing to it."""
        baseline, best, last = self.trials[0], self._best(), self.trials[-1]
        speedup, ceiling = _speedup(self.trials, best), gains.ceiling_of(self.trials)
        if ceiling is not None:
            most = ceiling.high if best is baseline else ceiling.value
            if speedup * LEAST_GAIN > (most or math.inf):
                return None
        proposals = list(changes.advised(best, baseline))
        if last.purpose == "change" and last.has_failed:
            proposals.insert(0, changes.halfway(best, last, baseline))
        elif last.purpose == "change" and last is not best and last.step_ms:
            # Its own recording may show what else it needs, such as fewer compute threads.
            proposals += (replace(p, predicted=None) for p in changes.advised(last, baseline))
        failed = [t.settings for t in self.trials if t.purpose == "change" and t.has_failed]
        for proposal in proposals:
            is_new = all(proposal.settings != trial.settings for trial in self.trials)
            if is_new and not any(_goes_as_far(proposal.settings, one) for one in failed):
                predicted = proposal.predicted and proposal.predicted * speedup
                return replace(proposal, predicted=predicted)
        return None

    def _has_time_for(self, starts: int) -> bool:
        needed_s = starts * self.trials[0].ending.seconds
        return not self._runner.interrupts.count and monotonic() + needed_s < self._deadline_s

    def _may_start(self) -> bool:
        """A trial takes about as long as the last, and one that is cut short shows nothing."""
        shortest_s = min(trial.ending.seconds for trial in self.trials if trial.step_ms)
        if self._runner.interrupts.count:
            self._cut_short_by = "interrupt"
        elif monotonic() + shortest_s > self._deadline_s:
            self._cut_short_by = "budget"
        return self._cut_short_by is None

    def _baseline(self) -> Trial:
        hurry_s = self._started_s + _BASELINE_SHARE * self._budget_s

        def seconds_to_go(progress: Progress) -> float:
            stretch = stretch_so_far(progress, has_run_out=False)
            if stretch is None:
                return max(progress.ms_until(progress.warm_up + FEWEST_STEPS) / 1000, 0.1)
            return 0.0 if monotonic() > hurry_s or is_long_enough(progress, stretch) else 0.1

        ending, progress = self._start({}, seconds_to_go, math.inf, _BASELINE_HANG_S)
        stretch = None if progress is None else stretch_so_far(progress, ending.has_run_out)
        return self._trial("baseline", Proposal({}, None), ending, progress, stretch)

    def _ceiling(self) -> Trial:
        baseline = self.trials[0]
        assert baseline.progress is not None and baseline.stretch is not None
        first = baseline.progress.warm_up
        stretch = Stretch(first, first + len(baseline.stretch), is_whole=False)
        training = (row for row in changes.tunable_loaders(baseline) if _trains(row))
        settings = {row["name"]: {"num_workers": 0, REPEAT_BATCH: 1} for row in training}
        return self._timed("ceiling", Proposal(settings, None), lambda _: stretch)

    def _change(self, proposal: Proposal) -> Trial:
        own, stretch = self.trials[0].progress, self.trials[0].stretch
        assert own is not None and stretch is not None
        return self._timed("change", proposal, lambda changed: stretch_for(changed, own, stretch))

    def _proof(self, leader: Trial, settings: Settings) -> Trial:
        stretch = leader.stretch
        assert stretch is not None
        proposal = Proposal(settings, leader.predicted if settings else None)
        return self._timed("proof", proposal, lambda _: stretch)

    def _timed(
        self, purpose: Purpose, proposal: Proposal, stretch_of: Callable[[Progress], Stretch]
    ) -> Trial:
        baseline = self.trials[0]
        assert baseline.progress is not None
        longest_step_s = float(baseline.progress.span_ms.max()) / 1000
        longest_s = _SLOWEST * baseline.ending.seconds + _SLOWEST_START_UP_S
        ending, progress = self._start(
            proposal.settings,
            lambda progress: progress.ms_until(stretch_of(progress).end) / 1000,
            math.inf if purpose == "proof" else 2 * longest_s,
            max(_LEAST_HANG_S, _HANG_OVER_LONGEST_STEP * longest_step_s),
        )
        stretch = None if progress is None else stretch_of(progress)
        if progress is not None and stretch is not None and stretch.end > len(progress):
            # A ceiling ends at the first save, and a script's own end can be nearer than a deep
            # queue asks for. Any other trial that was cut short did other work than its peers.
            may_be_shorter = ending.has_run_out and purpose != "proof" and not stretch.is_whole
            is_enough = may_be_shorter and len(progress) - stretch.first >= FEWEST_STEPS
            stretch = replace(stretch, end=len(progress)) if is_enough else None
        return self._trial(purpose, proposal, ending, progress, stretch)

    def _start(
        self,
        settings: Settings,
        seconds_to_go: Callable[[Progress], float],
        longest_s: float,
        hangs_after_s: float,
    ) -> tuple[Ending, Progress | None]:
        def follow(run: Run) -> float:
            progress = Progress(run.devices[0])
            self._on_progress(len(self.trials) + 1, len(progress))
            return seconds_to_go(progress)

        self._on_progress(len(self.trials) + 1, 0)
        plan = Plan(
            settings=settings,
            seconds_to_go=follow,
            deadline_s=min(self._deadline_s, monotonic() + longest_s),
            hangs_after_s=hangs_after_s,
            is_compared=bool(self.trials),
        )
        ending = self._runner.run(plan, self._log())
        if self._runner.interrupts.count:
            self._cut_short_by = "interrupt"
        elif ending.status == "stopped" and monotonic() >= self._deadline_s:
            self._cut_short_by = "budget"
        return ending, None if ending.run is None else Progress(ending.run.devices[0])

    def _trial(
        self,
        purpose: Purpose,
        proposal: Proposal,
        ending: Ending,
        progress: Progress | None,
        stretch: Stretch | None,
    ) -> Trial:
        status = ending.status
        if status not in ("measured", "stopped"):
            stretch = None
        elif stretch is not None:
            status = "measured"
        elif status == "measured":
            status = "too_short"
        return Trial(
            number=len(self.trials) + 1,
            purpose=purpose,
            settings=proposal.settings,
            status=status,
            ending=ending,
            log=self._log(),
            progress=progress,
            stretch=stretch,
            predicted=proposal.predicted,
        )

    def _log(self) -> Path:
        return self.result.with_name(f"{self.result.stem}-trial-{len(self.trials) + 1}.log")


def _claim_result(folder: Path) -> Path:
    put_back_after_crash(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        names = (folder / RESULT_NAME.format(number=f"{n:03}") for n in itertools.count(1))
        result = next(path for path in names if not path.exists())
        result.touch(0o600)
    except OSError as error:
        raise ProfileError(f"{folder}: cannot be written to ({error.strerror}).") from error
    return result


def _trains(row: dict[str, object]) -> bool:
    return row.get("activity") != "evaluation"


def _speedup(trials: Sequence[Trial], trial: Trial) -> float:
    speedup = gains.speedup_of(trials, trial.settings)
    return 0.0 if speedup is None else speedup.value


def _size(trial: Trial) -> tuple[float, ...]:
    return (
        sum(row.get("workers", 0) for row in trial.loaders),
        sum(row.get("prefetch_factor", 0) for row in trial.loaders),
        sum(map(len, trial.settings.values())),
    )


def _goes_as_far(settings: Settings, failed: Settings) -> bool:
    return all(
        settings.get(loader, {}).get(name, -1) >= value
        for loader, own in failed.items()
        for name, value in own.items()
    )
