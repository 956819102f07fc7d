"""A row per run for a team's review, stored so that a month of runs opens no profile."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import PurePosixPath

from .. import wording
from ..diagnosis import Diagnosis, diagnose, job_size
from ..errors import ProfileError
from ..model import Run
from ..quantities import counted, duration
from ..readers.discovery import RunSource
from ..readers.notes import read_notes
from ..wording import capitalized, device_noun
from .runs import Catalog


@dataclass(frozen=True, kw_only=True)
class ReviewRow:
    run: str
    job: str
    owner: str | None
    commit: str | None
    date: str  # ISO 8601 in UTC: when it was collected, else when its files were written
    framework: str
    verdict: str  # "unreadable" for a broken run
    finding: str  # the verdict's sentence, or why the run cannot be read
    tentative: bool = False
    devices: int | None = None
    captured: str | None = None
    wait_share: float | None = None
    step_ms: float | None = None
    loss_share: float | None = None
    device_hours_per_day: float | None = None
    hours_by_cause: dict[str, float] = field(default_factory=dict)
    next_action: str | None = None
    hosts: list[str] = field(default_factory=list)  # so that a report can leave them out


def diagnosis_of(catalog: Catalog, source: RunSource, run: Run) -> Diagnosis:
    """Shared by all viewers. It refers to this very `run`'s devices, hence the id in its key."""
    return catalog.remember(source, f"diagnosis {id(run)}", lambda: (run, diagnose(run)))[1]


def review_row(catalog: Catalog, source: RunSource) -> ReviewRow:
    return ReviewRow(**catalog.stored(source, "review", lambda: asdict(_row(catalog, source))))


def ranked(rows: Iterable[ReviewRow]) -> list[ReviewRow]:
    """Known losses first, then what could not be judged, then the healthy: unknown is not zero."""

    def order(row: ReviewRow) -> tuple[int, float, str]:
        if row.device_hours_per_day:
            return 0, -row.device_hours_per_day, row.run
        if row.device_hours_per_day is None:
            return 1, -(row.loss_share or 0) * (row.devices or 0), row.run
        return 2, 0, row.run

    return sorted(rows, key=order)


def latest_of_each_job(rows: Iterable[ReviewRow]) -> list[ReviewRow]:
    """Ranked. What is still lost: a job's older runs show faults that may be mended."""
    by_date = sorted(rows, key=lambda row: (row.date, row.run))
    return ranked({row.job: row for row in by_date}.values())


def _row(catalog: Catalog, source: RunSource) -> ReviewRow:
    notes = read_notes(source.notes_file, [])
    job = notes.job or PurePosixPath(source.name).parent.as_posix()
    if job == ".":
        job = source.path.parent.name
    try:
        run = catalog.load(source)
    except ProfileError as error:
        return ReviewRow(
            run=source.name,
            job=job,
            owner=notes.owner,
            commit=notes.commit,
            date=_date(source, []),
            framework=source.formats[0],
            verdict="unreadable",
            finding=str(error),
        )

    diagnosis = diagnosis_of(catalog, source, run)
    worst = diagnosis.timings_after_warm_up[diagnosis.worst_device]
    facts = [device.facts for device in run.devices]
    judged = diagnosis.verdict != "unknown"
    lost_devices = sum(f.running_share * f.devices_slowed for f in diagnosis.losses)
    hours_by_cause: dict[str, float] = {}
    for finding in diagnosis.losses:
        if finding.device_hours_per_day is not None:
            earlier = hours_by_cause.get(finding.cause, 0.0)
            hours_by_cause[finding.cause] = earlier + finding.device_hours_per_day
    return ReviewRow(
        run=source.name,
        job=job,
        owner=notes.owner,
        commit=notes.commit,
        date=_date(source, [own.collected_at for own in facts if own.collected_at]),
        framework=next((own.framework for own in facts if own.framework), source.formats[0]),
        verdict=diagnosis.verdict,
        finding=capitalized(wording.sentence(diagnosis)),
        tentative=diagnosis.tentative,
        devices=job_size(run),
        captured=_captured(run, diagnosis.timings[diagnosis.worst_device].wall_ms),
        wait_share=worst.wait_share,
        step_ms=worst.mean_step_ms,
        loss_share=min(lost_devices / job_size(run), 1.0) if judged else None,
        device_hours_per_day=(
            sum(hours_by_cause.values()) if judged and not diagnosis.tentative else None
        ),
        hours_by_cause=hours_by_cause,
        next_action=wording.next_action(diagnosis),
        hosts=sorted({own.host for own in facts if own.host}),
    )


def _captured(run: Run, wall_ms: float | None) -> str:
    devices = counted(job_size(run), device_noun(run.devices))
    if len(run.devices) < job_size(run):
        devices = f"{len(run.devices):,} of {devices}"
    return f"{devices}, {'no steps' if wall_ms is None else duration(wall_ms)}"


def _date(source: RunSource, collected: list[str]) -> str:
    try:
        moment = datetime.fromisoformat(min(collected))
    except ValueError:
        written_ns = max(file.mtime_ns for part in source.parts for file in part.files)
        moment = datetime.fromtimestamp(written_ns / 1e9, UTC)
    moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return moment.isoformat(timespec="seconds")
