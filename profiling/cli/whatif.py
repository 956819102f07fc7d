"""`stallscope whatif`: the step time with another worker count or prefetch depth."""

from typing import Annotated

import typer

from ..analysis.steps import main_steps
from ..catalog import open_run
from ..diagnosis.whatif import Prediction, predict, recommend
from ..errors import ProfileError
from ..model import Device, Run
from ..quantities import counted, duration, id_ranges
from .common import AsJson, FetchLabel, RunPath, new_command, print_json, print_notices

app = new_command()


@app.command()
def whatif(
    path: RunPath,
    workers: Annotated[int | None, typer.Option(help="The worker count to predict for.")] = None,
    current_workers: Annotated[
        int | None, typer.Option(help="Today's worker count, where the profile does not hold it.")
    ] = None,
    prefetch: Annotated[
        int | None, typer.Option(help="PyTorch's prefetch_factor or MindSpore's prefetch size.")
    ] = None,
    device: Annotated[
        int | None, typer.Option(help="By default, the one that waits the most.")
    ] = None,
    as_json: AsJson = False,
    fetch_label: FetchLabel = None,
) -> None:
    """Predict the step time for another worker count or prefetch depth."""
    if workers is None and prefetch is None:
        raise ProfileError("Say what to change: --workers N, --prefetch N or both.")
    run = open_run(path, fetch_label=fetch_label)
    print_notices(run.notices)
    chosen = _choose(run, device)
    prediction = predict(
        run, chosen, workers=workers, prefetch=prefetch, current_workers=current_workers
    )
    best = recommend(run, chosen, current_workers=current_workers)
    if as_json:
        print_json(_as_json(run, chosen, prediction, best))
    else:
        print("\n".join(_lines(prediction, best)))


def _choose(run: Run, device_id: int | None) -> Device:
    candidates = [device for device in run.devices if device_id in (None, device.id)]
    if not candidates:
        known = id_ranges(device.id for device in run.devices) or "none"
        raise ProfileError(f"{run.name} has no device {device_id}. Its devices: {known}.")
    return max(candidates, key=_input_share)


def _input_share(device: Device) -> float:
    steps = main_steps(device)
    if steps is None or "input" not in steps.parts or not steps.wall_ms:
        return -1.0
    return float(steps.parts["input"].sum()) / steps.wall_ms


def _as_json(
    run: Run, device: Device, prediction: Prediction, best: Prediction | None
) -> dict[str, object]:
    return {
        "schema": 1,
        "run": run.name,
        "device": device.id,
        "speedup": prediction.speedup,
        "low": prediction.low,
        "high": prediction.high,
        "step_ms_before": prediction.step_ms_before,
        "step_ms_after": prediction.step_ms_after,
        "workers": prediction.workers,
        "prefetch": prediction.prefetch,
        "current_workers": prediction.current.workers,
        "current_workers_from": prediction.current.workers_from,
        "operator": prediction.current.operator,
        "recommended_workers": None if best is None else best.workers,
        "assumptions": list(prediction.assumptions),
        "warnings": list(prediction.warnings),
        "notices": list(run.notices),
    }


def _lines(prediction: Prediction, best: Prediction | None) -> list[str]:
    setting = [] if prediction.workers is None else [counted(prediction.workers, "worker")]
    if prediction.prefetch != prediction.current.prefetch or not setting:
        setting.append(f"a prefetch depth of {prediction.prefetch}")
    lines = [
        f"With {' and '.join(setting)}, expect {prediction.speedup:.2f}× the throughput "
        f"({prediction.low:.2f}× to {prediction.high:.2f}×).",
        f"A step would take {duration(prediction.step_ms_after)}; "
        f"it takes {duration(prediction.step_ms_before)} now.",
    ]
    if best is not None and best.workers is not None:
        lines.append(f"Recommended: {counted(best.workers, 'worker')}, for {best.speedup:.2f}×.")
    warnings = dict.fromkeys((*prediction.warnings, *(best.warnings if best else ())))
    lines += [f"Warning: {warning}" for warning in warnings]
    return [*lines, "", "Assumptions:", *(f"- {text}" for text in prediction.assumptions)]
