"""A finding: a loss with its cost, and what the profile holds on why and where it happens."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..analysis import accelerator, stacks
from ..analysis.operators import bottleneck_operator
from ..analysis.ranges import run_between
from ..analysis.stacks import HotLine, Stage
from ..analysis.steps import (
    Activity,
    Cause,
    StepRange,
    Steps,
    main_steps,
    timed_steps,
)
from ..analysis.workers import Limit, limit_of, loader_row
from ..frameworks import loader_kind_of, unrecorded_processes_of
from ..model import Device, IdleReason, Ints, Run, column
from . import thresholds
from .actions import Action, advise
from .patterns import Pattern, Shape
from .replay import Judgement, Prediction, judge

_HOURS_PER_DAY = 24


@dataclass(frozen=True, kw_only=True, eq=False)
class Finding:
    """The limit, the stages, the hot lines and the actions are worked out on first use."""

    run: Run = field(repr=False)
    activity: Activity
    cause: Cause
    shape: Shape
    at_fault: tuple[Device, ...] = field(repr=False)  # the worst first
    holds_up_others: bool
    lightest: tuple[Device, ...] = field(repr=False)  # for uneven stages
    model: int | None
    is_main_model: bool
    step_count: int  # after warm-up
    tentative: bool
    lost_ms: float
    cost_share: float  # of wall time
    running_share: float  # of wall time after warm-up: what it costs as the job goes on
    upper_bound: bool  # host time, of which the accelerator may hide some
    devices_slowed: int
    step_range: StepRange | None = None  # that was diagnosed

    @property
    def pattern(self) -> Pattern | None:
        return None if self.tentative else self.shape.pattern

    @property
    def device(self) -> Device:
        """The one that the evidence is from."""
        return self.at_fault[0]

    @cached_property
    def devices(self) -> tuple[int, ...]:
        """At fault, not those held up. Empty where no device is to blame."""
        nobody = self.shape.pattern in ("rotating", "stage_imbalance")
        return () if nobody else tuple(sorted(device.id for device in self.at_fault))

    @property
    def steps(self) -> Ints:
        return self.shape.steps

    @property
    def period(self) -> int | None:
        return self.shape.period

    @property
    def from_step(self) -> int | None:
        return self.shape.from_step

    @property
    def is_a_loss_as_it_runs(self) -> bool:
        """False for what only begins a job: start-up and warm-up."""
        return self.activity != "start_up" and self.shape.pattern != "warm_up"

    @cached_property
    def recurs(self) -> bool:
        """Whether it can be expected to go on, so that its share holds for a whole day."""
        if self.tentative or not self.is_a_loss_as_it_runs or self.shape.to_step is not None:
            return False
        if self.activity == "compile" and len(self.steps) > 1:
            # Compilations end once every shape has been met, or at the compiler's own limit.
            calm_steps = self.device_steps.numbers[-1] - self.steps[-1]
            return bool(calm_steps <= 2 * np.diff(self.steps).max())
        return len(self.steps) > 1 or self.shape.marked

    @property
    def device_hours_per_day(self) -> float | None:
        return self.running_share * self.devices_slowed * _HOURS_PER_DAY if self.recurs else None

    def concerns(self, device_id: int) -> bool:
        return not self.devices or device_id in self.devices

    @cached_property
    def device_steps(self) -> Steps:
        return next(steps for steps in timed_steps(self.device) if steps.model == self.model)

    def mean_of(self, name: str) -> float | None:
        """A column's mean over the affected steps of its device."""
        values = self.device_steps.column(name)
        if values is None:
            return None
        values = values[np.isin(self.device_steps.numbers, self.steps) & ~np.isnan(values)]
        return float(values.mean()) if len(values) else None

    @property
    def _blames_a_loader(self) -> bool:
        return self.cause == "input" and self.shape.pattern != "warm_up"

    @cached_property
    def operator(self) -> int | None:
        if not self._blames_a_loader or self.pattern == "rotating":
            return None
        return bottleneck_operator(self.device.operators)

    @cached_property
    def loader(self) -> int | None:
        """Of this activity's loaders, the one that is waited for longest."""
        loaders, fetches = self.device.loaders, self.device.fetches
        if not self._blames_a_loader or loaders is None or "activity" not in loaders:
            return None
        # One loader may serve both activities, so its fetches tell more than its row does.
        if fetches is not None and {"loader", "evaluation"} <= set(fetches.columns):
            own = fetches[fetches["evaluation"] == (self.activity == "evaluation")]
            if len(own):
                return int(np.bincount(own["loader"], own["wait_ms"].fillna(0) + 1e-9).argmax())
        ids = loaders.loc[loaders["activity"] == self.activity, "id"].tolist()
        return int(ids[0]) if ids else None

    @cached_property
    def loader_settings(self) -> dict[str, Any]:
        """What is known of that loader, by the names of the `loaders` table."""
        if self.loader is not None:
            return loader_row(self.device, self.loader)
        if self.activity != "training":  # the facts are the training loader's
            return {}
        facts = self.device.facts
        known = {"workers": facts.workers, "persistent_workers": facts.persistent_workers}
        if facts.uses_worker_processes is False and loader_kind_of(facts) == "DataLoader":
            known["workers"] = 0
        return {name: value for name, value in known.items() if value is not None}

    @cached_property
    def limit(self) -> Limit | None:
        if not self._blames_a_loader or self.loads_out_of_sight:
            return None
        workers = int(self.loader_settings.get("workers") or 0)
        if self.abandons_passes or (self.pattern == "epoch_start" and self.restarts_workers):
            return Limit(kind="restarts", busy_workers=workers)
        # Between epochs' starts, the workers' clocks tell of a loader that keeps up.
        if self.pattern == "epoch_start":
            return None
        if self.loader is not None and (
            measured := limit_of(self.loading_device, self.loader, self.own_steps)
        ):
            return measured
        every_step = self.activity == "training" and self.pattern == "steady"
        if every_step and all(map(_has_batches_ready, self.at_fault)):
            return Limit(kind="hand_over", busy_workers=self.device.facts.workers or 0)
        return None

    @property
    def loads_out_of_sight(self) -> bool:
        """Unrecorded processes make the batches, and the loop's threads only collect them."""
        library = unrecorded_processes_of(self.loader_settings.get("kind"))
        return library is not None and not self._collates_in_the_loop

    @property
    def _collates_in_the_loop(self) -> bool:
        sampled = stacks.loading_samples(self.device, self.loader)
        if sampled is None:
            return False
        making_ms = sampled.loc[sampled["stage_kind"] != "hand_over", "time_ms"].sum()
        return bool(2 * making_ms >= self.lost_ms)

    @property
    def restarts_workers(self) -> bool:
        settings = self.loader_settings
        return bool(settings.get("workers")) and not settings.get("persistent_workers")

    @cached_property
    def abandons_passes(self) -> bool:
        """The loop makes an iterator for nearly every batch, as with `next(iter(loader))`."""
        settings, loaders = self.loader_settings, column(self.device.fetches, "loader")
        passes = settings.get("passes", 0)
        if loaders is None or passes < thresholds.STEPS_FOR_A_VERDICT:
            return False
        start_ms = (self.mean_of("loader_start_ms") or 0) * len(self.steps)
        is_costly = settings.get("workers") or 2 * start_ms >= self.lost_ms
        one_batch_each = (loaders == self.loader).sum() < 2 * passes
        return bool(is_costly and one_batch_each and 2 * settings["whole_passes"] < passes)

    @property
    def loading_device(self) -> Device:
        """Where one rank loads for all, the others only wait for it."""
        return self.run.devices[0] if self.loader_settings.get("dispatches") else self.device

    @cached_property
    def own_steps(self) -> Ints | None:
        """The steps whose samples and worker time explain it. None for all of them."""
        all_along = self.pattern in ("steady", None) and self.from_step is None
        # Workers that fall short are at work all the time, not only in the steps that wait.
        in_turn = self.cause == "input" and self.pattern == "periodic"
        in_turn &= self.loader_settings.get("workers") != 0
        if not (all_along or in_turn) and self.activity in ("training", "compile"):
            return self.steps
        return self.step_range and self.device_steps.between(self.step_range).numbers

    @cached_property
    def _sampled(self) -> pd.DataFrame | None:
        """The stacks of the lost time, if there are enough to tell anything."""
        steps = self.own_steps
        # The model's own lines say nothing of why it compiles or is slow in some steps.
        is_the_model = self.activity == "training" and not self.is_host_work
        if self.activity == "compile" or (self.cause == "compute" and is_the_model):
            return None
        if self.loads_out_of_sight:
            return None
        if self.cause == "input":
            sampled = stacks.loading_samples(self.loading_device, self.loader, steps)
            frames, limit = self.device.frames, self.limit
            # Threads that compete for the lock are mostly seen in the library calls that have let
            # go of it. Only a sample in the user's own Python is sure to have held it.
            if sampled is not None and frames is not None and limit and limit.because == "lock":
                sampled = sampled[sampled["frame"].isin(frames.loc[frames["own"], "id"])]
            if sampled is not None and "doing" in sampled:
                sampled = sampled[sampled["doing"] != "waiting"]
        elif self._is_polled_idle:
            sampled = accelerator.idle_samples(self.device, steps)
        else:
            place = "host" if self.is_host_work else None
            sampled = stacks.samples(self.device, steps, self.activity, None, place, False)
            if sampled is not None and self.activity != "start_up":
                sampled = sampled[~sampled["place"].isin(("loader", "collective"))]
        if sampled is None or sampled["time_ms"].sum() < thresholds.LEAST_SAMPLED_MS:
            return None
        return sampled

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        count = None
        if self.cause == "input":
            if not self._workers_load_ahead:
                count = stacks.samples_loaded(self.loading_device, self.loader, self.own_steps)
        elif self.activity == "training":
            count = stacks.samples_trained(self.device, self.own_steps)
        found = stacks.stages(self._sampled, count)
        return tuple(stage for stage in found if stage.share >= thresholds.LEAST_STAGE_SHARE)

    @property
    def _workers_load_ahead(self) -> bool:
        """In lone steps, workers make other and more batches than those steps take."""
        is_lone = self.pattern in ("warm_up", "epoch_start", "spikes")
        return is_lone and bool(self.loader_settings.get("workers"))

    @cached_property
    def hot_lines(self) -> tuple[HotLine, ...]:
        sampled = self._sampled
        if sampled is None or (self.limit and self.limit.kind in ("hand_over", "restarts")):
            return ()
        if self.activity == "start_up":
            sampled = sampled[sampled["stage_kind"] != "importing"]
        lines = stacks.hot_lines(self.loading_device, sampled)
        return tuple(lines) if lines and lines[0].share >= thresholds.LEAST_LINE_SHARE else ()

    @property
    def _is_polled_idle(self) -> bool:
        is_idle = (self.activity, self.cause) == ("training", "idle")
        return is_idle and bool(self.device.facts.accelerator_polled)

    @cached_property
    def idle_reasons(self) -> dict[IdleReason, float]:
        """What the host did while the GPU idled, as shares of that time. The largest first."""
        time_ms = accelerator.reasons_ms(self._sampled) if self._is_polled_idle else {}
        return {reason: own_ms / sum(time_ms.values()) for reason, own_ms in time_ms.items()}

    def line_for(self, reason: IdleReason) -> HotLine | None:
        """The user's line with most of one reason's idle time. Its share is of that time."""
        assert self._sampled is not None
        sampled = self._sampled[self._sampled["doing"] == reason]
        return next(iter(stacks.hot_lines(self.device, sampled, most=1)), None)

    def is_in_the_model(self, reason: IdleReason) -> bool:
        """Whether most of one reason's idle time lies inside the model's own calls."""
        assert self._sampled is not None
        sampled = self._sampled[self._sampled["doing"] == reason]
        return bool(sampled.groupby("place")["time_ms"].sum().idxmax() == "model")

    @property
    def is_unused_gpu(self) -> bool:
        return self.cause == "idle" and self.device.facts.unused_gpu is not None

    @cached_property
    def traced_steps(self) -> Steps:
        """Those that a trace has of its device. For a recording, `--trace` takes them."""
        table = self.device.traced_steps
        return self.device_steps if table is None else Steps(None, table)

    @cached_property
    def gaps(self) -> accelerator.Gaps | None:
        return accelerator.gaps_of(self.traced_steps) if self.cause == "idle" else None

    @cached_property
    def rules_out_data(self) -> bool:
        """In a trace without fetches, next to none of the idle time may have been a wait."""
        possible_ms = self.device_steps.known("possible_wait_ms")
        wall_ms = self.device_steps.wall_ms
        return possible_ms is not None and possible_ms.sum() < thresholds.FINDING_SHARE * wall_ms

    @cached_property
    def actions(self) -> tuple[Action, ...]:
        """Best first."""
        return tuple(advise(self))

    @cached_property
    def is_kept_from_its_core(self) -> bool:
        """The model's own time grew at random, and the loop queued for about as long."""
        is_random = self.pattern in ("spikes", "rotating")
        if (self.activity, self.cause) != ("training", "compute") or not is_random:
            return False
        queued_ms = [column(device.iterations, "queued_ms") for device in self.at_fault]
        all_queued_ms = sum(float(np.nansum(ms)) for ms in queued_ms if ms is not None)
        has_a_reason = self.is_host_work or self.is_uneven_batches or self.is_garbage_collection
        return 2 * all_queued_ms >= self.lost_ms and not has_a_reason

    @property
    def has_new_shapes(self) -> bool:
        """Most of its steps are the first with a batch of their size."""
        elements = self.device_steps.column("batch_elements")
        if elements is None:
            return False
        firsts = self.device_steps.numbers[np.unique(elements, return_index=True)[1]]
        return bool(np.isin(self.steps, firsts).mean() > 0.5)

    @cached_property
    def is_uneven_batches(self) -> bool:
        """The slow steps, or the late ranks, are those with the larger batches."""
        if self.activity != "training" or self.cause != "compute" or not len(self.steps):
            return False
        sizes = []
        for device in self.run.devices if self.holds_up_others else (self.device,):
            steps = main_steps(device)
            if steps is None or (elements := steps.column("batch_elements")) is None:
                return False
            affected = np.isin(steps.numbers, self.steps)
            sizes.append(
                (np.nanmean(elements[affected]), np.nanmedian(elements), elements[affected])
            )
        if not self.holds_up_others or len({len(own) for _, _, own in sizes}) > 1:
            return any(mean >= thresholds.LARGER_BATCH * usual for mean, usual, _ in sizes)
        by_rank = np.array([own for _, _, own in sizes])
        spread = by_rank.max(axis=0) / np.maximum(by_rank.min(axis=0), 1)
        return bool(np.nanmedian(spread) >= thresholds.LARGER_BATCH)

    @cached_property
    def is_host_work(self) -> bool:
        """The loop's own chores, such as logging, cover most of the loss."""
        if self.activity != "training" or self.cause not in ("compute", "idle"):
            return False
        if self.is_unused_gpu or self._is_polled_idle:
            return False
        return 2 * (self.mean_of("host_ms") or 0) * len(self.steps) >= self.lost_ms

    @cached_property
    def is_garbage_collection(self) -> bool:
        """Recorded collections cover most of the loss."""
        if self.activity != "training" or self.pattern not in ("spikes", "periodic", "rotating"):
            return False
        collected_ms = sum(
            float(np.nansum(gc_ms[np.isin(steps.numbers, self.steps)]))
            for device in (self.at_fault if self.holds_up_others else self.at_fault[:1])
            for steps in timed_steps(device)
            if (gc_ms := steps.column("gc_ms")) is not None
        )
        return 2 * collected_ms >= self.lost_ms

    @cached_property
    def idle_call(self) -> tuple[str, float] | None:
        """What the host did most while the accelerator idled, with its share of the idle time."""
        calls, idle_ms = self.device.idle_calls, self.traced_steps.parts.get("idle")
        if self.cause != "idle" or calls is None or idle_ms is None or not idle_ms.any():
            return None
        call_ms = calls.groupby("name")["idle_ms"].sum()
        return str(call_ms.idxmax()), min(float(call_ms.max() / idle_ms.sum()), 1.0)

    @cached_property
    def launched_share(self) -> float:
        """Of the idle time, that in which the next work had already been launched."""
        steps = self.traced_steps
        launched_ms, idle_ms = steps.known("launched_idle_ms"), steps.parts.get("idle")
        if self.cause != "idle" or launched_ms is None or idle_ms is None or not idle_ms.any():
            return 0.0
        return min(float(launched_ms.sum() / idle_ms.sum()), 1.0)

    @property
    def idle_is_explained(self) -> bool:
        named_share = max(self.launched_share, self.idle_call[1] if self.idle_call else 0)
        return named_share >= 0.5 or self.rules_out_data

    @cached_property
    def is_restart(self) -> bool:
        """An evaluation that mostly waits for its loader to start, which no more workers mend."""
        fetches = self.device.fetches
        if (self.activity, self.cause) != ("evaluation", "input") or self.gain is not None:
            return False
        flags, wait_ms = column(fetches, "evaluation"), column(fetches, "wait_ms")
        if flags is None or wait_ms is None:
            return False
        firsts = np.diff(flags == 1, prepend=False) & (flags == 1)
        start_ms = self.device_steps.known("evaluation_start_ms")
        first_ms = np.nansum(wait_ms[firsts]) + (0 if start_ms is None else start_ms.sum())
        return bool(
            firsts.sum() < (flags == 1).sum() and first_ms >= thresholds.MOSTLY * self.lost_ms
        )

    @cached_property
    def replayed(self) -> tuple[Run, Device]:
        """What the replay takes: the steps that were diagnosed, and the device that loads."""
        run = run_between(self.run, self.step_range)
        return run, run.device(self.loading_device.id)

    @cached_property
    def judgement(self) -> Judgement | None:
        """What the replay says of more workers and of a deeper prefetch."""
        if not self._blames_a_loader or self.tentative or not self.is_main_model:
            return None
        if self.loads_out_of_sight:
            return None
        if self.activity != "training" and self.loader is None:
            return None  # the replay would take the training loader
        return judge(*self.replayed, self.loader)

    @property
    def gain(self) -> Prediction | None:
        return None if self.judgement is None else self.judgement.best


def job_size(run: Run) -> int:
    return max(len(run.devices), *(device.facts.world_size or 0 for device in run.devices))


def _has_batches_ready(device: Device) -> bool:
    level, capacity = column(device.batches, "level"), column(device.batches, "capacity")
    if level is None or capacity is None or not device.facts.uses_worker_processes:
        return False
    return bool((2 * level >= capacity).mean() > thresholds.MOSTLY)
