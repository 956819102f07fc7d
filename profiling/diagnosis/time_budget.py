"""The one basis of the shares and the pace that pages, reports and the JSON give.

A share is of the steps' wall time after warm-up, by the attribution. A loader's start is input.
"""

from dataclasses import dataclass

from ..analysis.steps import by_part, rows_where, steps_by_model
from ..errors import ProfileError
from ..model import Device
from .explain import Diagnosis
from .sides import side_of, within


@dataclass(frozen=True, kw_only=True)
class TimeBudget:
    shares: dict[str, float]  # by `part_of`. Waiting for a late peer has that peer's cause
    own_input_share: float | None  # without that waiting
    step_ms: float | None  # the mean, with the time between steps
    samples_per_second: float | None  # of the whole job

    @property
    def input_share(self) -> float | None:
        return None if self.own_input_share is None else self.shares.get("input", 0.0)


def time_budget(
    diagnosis: Diagnosis, device: Device, lesser_model: int | None = None
) -> TimeBudget:
    """Of that model. Without one, the shares are of all models, and the pace the main one's."""
    attribution, steps = diagnosis.attribution, diagnosis.attribution.steps
    models = [lesser_model]
    if lesser_model is None:
        models = [model.model for model in steps_by_model(device)]
    part_ms: dict[str, float] = {}
    wall_ms, own_input_ms, count = 0.0, 0.0, 0
    input_ms = steps.activity_parts.get(("training", "input"))
    for model in models:
        rows = attribution.model_rows(device.id, model)
        running = rows_where(diagnosis.after_warm_up[rows])
        span_ms = steps.span_ms[rows][running]
        for part, time_ms in by_part(attribution.parts(device.id, model)[1]).items():
            part_ms[part] = part_ms.get(part, 0.0) + float(time_ms[running].sum())
        wall_ms += float(span_ms.sum())
        own_input_ms += 0.0 if input_ms is None else float(input_ms[rows][running].sum())
        count += len(span_ms)
    if not wall_ms:
        return TimeBudget(shares={}, own_input_share=None, step_ms=None, samples_per_second=None)

    step_ms, samples_per_second = wall_ms / count, None
    if lesser_model is None:
        step_ms, samples_per_second = _pace(diagnosis, device) or (step_ms, None)
    sees_input = diagnosis.timings[device.id].budget["input"] is not None
    return TimeBudget(
        shares={part: time_ms / wall_ms for part, time_ms in part_ms.items()},
        own_input_share=own_input_ms / wall_ms if sees_input else None,
        step_ms=step_ms,
        samples_per_second=samples_per_second,
    )


def all_input_share(diagnosis: Diagnosis, device: Device) -> float | None:
    """The device's own, evaluation's included. Of a long recording, with what was not read."""
    timing, outline = diagnosis.timings_after_warm_up[device.id], diagnosis.run.outline
    share = timing.budget["input"]
    if share is None or outline is None or not timing.wall_ms:
        return share
    side = side_of(diagnosis.run, diagnosis, device.id)
    unread_ms = within(side.unread_wait_ms, side.unread_ms.get("input", 0.0))
    read_ms = share * timing.wall_ms / timing.iterations
    return max(read_ms + unread_ms, 0.0) / side.mean_step_ms


def _pace(diagnosis: Diagnosis, device: Device) -> tuple[float, float | None] | None:
    """As a comparison and a review give them."""
    run = diagnosis.run
    counts_samples = run.notes.samples_per_step or "samples" in diagnosis.attribution.steps.table
    try:
        job = own = side_of(run, diagnosis, device.id)
        if counts_samples and device.id != diagnosis.worst_device:
            job = side_of(run, diagnosis)
    except ProfileError:
        return None
    return own.mean_step_ms, job.samples_per_second
