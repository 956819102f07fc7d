"""The losses of one model on one device, judged without its peers."""

from ..analysis.steps import Cause, Steps, timed_steps
from ..model import Device
from .losses import Loss, Shape
from .patterns import find_shapes
from .series import loss_part, make_series
from .warm_up import warm_up_shape, warm_up_steps


def device_losses(device: Device, steps: Steps, devices_slowed: int) -> list[Loss]:
    wall_ms = sum(model.wall_ms for model in timed_steps(device))
    warm = warm_up_steps(device, steps)
    running_ms = wall_ms - float(steps.span_ms[:warm].sum())
    if running_ms <= 0:
        return []

    shapes: list[tuple[Cause, Shape]] = [warm_up_shape(steps, warm)] if warm else []
    for cause in steps.parts:
        time_ms = loss_part(device, steps, cause)
        assert time_ms is not None
        series = make_series(
            cause, time_ms[warm:], steps.span_ms[warm:], steps.numbers[warm:], device, steps
        )
        shapes += [(cause, shape) for shape in find_shapes(series)]
    return [
        Loss(
            cause=cause,
            shape=shape,
            devices=(device,),
            model=steps.model,
            step_count=len(steps) - warm,
            cost_share=shape.lost_ms / wall_ms,
            running_share=shape.lost_ms / (wall_ms if shape.pattern == "warm_up" else running_ms),
            devices_slowed=devices_slowed,
        )
        for cause, shape in shapes
    ]
