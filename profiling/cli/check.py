"""`stallscope check`: a gate for CI."""

import math
from typing import Annotated

import typer

from .. import wording
from ..diagnosis import Comparison, Diagnosis, compare, diagnose
from ..diagnosis.team import INPUT
from ..diagnosis.time_budget import all_input_share
from ..errors import ProfileError
from ..model import Run
from ..quantities import percent
from ..wording import device_names, why_no_wait
from .common import FetchLabel, RunPath, new_command, print_notices
from .compare import side_at, side_of_starts, starts_at
from .output import print_text

app = new_command()

_BEYOND_ANY_NOISE_PERCENT = 30


@app.command()
def check(
    path: RunPath,
    max_wait: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT", min=0, max=100, help="The most time that a device may lose to input."
        ),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="B", help="The run to keep up with.")
    ] = None,
    max_slowdown: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", min=0, help="How much slower than the baseline it may be."),
    ] = None,
    fetch_label: FetchLabel = None,
) -> None:
    """Fail a CI job on a high wait share or a slowdown."""
    if (baseline is None) != (max_slowdown is None):
        raise ProfileError("--baseline and --max-slowdown go together.")
    if max_wait is None and baseline is None:
        raise ProfileError("Say what to check: --max-wait, or --baseline with --max-slowdown.")
    if any(limit is not None and math.isnan(limit) for limit in (max_wait, max_slowdown)):
        raise ProfileError("A limit must be a number.")
    starts = starts_at(path, fetch_label)
    run = starts[0]
    print_notices(run.notices)
    diagnosis = diagnose(run)
    results = []
    if diagnosis.is_stopped:
        results.append((False, "the job failed, lost a worker or hangs."))
    elif diagnosis.ended == "killed":
        results.append((False, "the job was killed before it ended."))
    if diagnosis.lacks_a_rank:
        results.append((False, "a rank cannot be read."))
    if max_wait is not None:
        results.append(_wait(run, diagnosis, max_wait))
    if baseline is not None and max_slowdown is not None:
        before = side_at(baseline, fetch_label=fetch_label)
        _refuse_broken_notes(before.run, run)
        results.append(_slowdown(compare(before, side_of_starts(starts)), max_slowdown))
    for passed, reason in results:
        print_text(f"{'PASS' if passed else 'FAIL'}: {reason}")
    if not all(passed for passed, _ in results):
        if diagnosis.verdict == "healthy" and not diagnosis.tentative:
            # Its advice, to leave things as they are, would contradict the failure.
            print_text(f"No finding explains it. {wording.detail(diagnosis)}")
        else:
            print_text(wording.sentence(diagnosis))
            print_text(f"Next: {wording.next_action(diagnosis)}")
        raise typer.Exit(1)


def _refuse_broken_notes(*runs: Run) -> None:
    """Such a file may hold the samples per step, and without them the gate would be wrong."""
    for notice in (notice for run in runs for notice in run.notices):
        if notice.code == "bad_notes":
            raise ProfileError(f"{notice} Mend it, as it may give the samples per step.")


def _wait(run: Run, diagnosis: Diagnosis, limit_percent: float) -> tuple[bool, str]:
    """All time that is lost to input, on the basis of the verdict's own share."""
    shares = {
        device: share
        for device in run.devices
        if (share := all_input_share(diagnosis, device)) is not None
    }
    if not shares:
        return False, f"the wait is unknown, as {why_no_wait(run)}."
    worst = max(shares, key=lambda device: shares[device])
    passed = 100 * shares[worst] <= limit_percent
    # In a pipeline, the middle stages load nothing.
    unknown = [device for device in run.devices if device not in shares and not device.facts.stage]
    if passed and unknown:
        return False, f"the wait of {device_names(unknown)} is unknown."
    where = f" on {device_names([worst])}" if len(run.devices) > 1 else ""
    up_to = "up to " if diagnosis.attribution.is_bound(worst, INPUT) else ""
    return passed, (
        f"waiting for data takes {up_to}{percent(shares[worst])} of the time{where}, "
        f"{'within' if passed else 'over'} the limit of {limit_percent:g}%."
    )


def _slowdown(comparison: Comparison, limit_percent: float) -> tuple[bool, str]:
    against = f"With the baseline as A and this run as B: {wording.comparison_sentence(comparison)}"
    over_percent = 100 * comparison.deciding_change.value - limit_percent
    is_far_over = comparison.verdict != "slower" and over_percent > _BEYOND_ANY_NOISE_PERCENT
    if comparison.abstains or comparison.verdict == "stopped" or is_far_over:
        return False, f"a slowdown cannot be ruled out. {against}"
    failed = comparison.verdict == "slower" and over_percent > 0
    return not failed, (
        f"{'' if failed else 'not '}clearly slower by more than {limit_percent:g}%. {against}"
    )
