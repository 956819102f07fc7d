"""A row per run, stored so that a month of runs opens no profile."""

from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import PureWindowsPath
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .. import wording
from ..catalog import Catalog, RunSource
from ..catalog.diagnoses import diagnosis_of
from ..diagnosis import Diagnosis, Finding, Side, job_size, side_of
from ..errors import ProfileError
from ..model import Run
from ..notices import Notice
from ..quantities import counted, duration
from ..readers.notes import read_notes
from ..readers.recording.names import START_NAME
from ..tuning import is_listed_in_a_tuning
from .reasons import ONCE, Reason, Saves, reason_of, saves_of, seconds_by_reason

HOURS_PER_DAY = 24


class Advice(Struct, frozen=True, kw_only=True):
    """A finding's best action."""

    reason: Reason
    text: str
    won_share: float | None  # of the run's time; None where nothing predicts the gain
    upper_bound: bool = False


class ReviewRow(Struct, frozen=True, kw_only=True):
    run: str
    unix_s: float  # when it started or was collected, else when its files were written
    framework: str
    verdict: str  # see `_verdict`; "unreadable" for a broken run
    finding: str  # the verdict's sentence, or why the run cannot be read

    # What tells which job it is
    given_job: str | None = None
    scheduler_job: str | None = None
    output_folder: str | None = None  # of a start, as the catalog names it
    script: str | None = None  # its file's name
    command: str | None = None  # its digest
    account: str | None = None

    owner: str | None = None
    commit: str | None = None
    price_per_device_hour: float | None = None
    notes_faults: tuple[str, ...] = ()  # what is wrong with its run.json
    hosts: tuple[str, ...] = ()  # so that a report can leave them out
    tracker: dict[str, str] = {}
    is_trial: bool = False

    devices: int = 1
    captured: str | None = None
    is_recording: bool = False  # so `seconds` are its whole life, and no sample of it
    run_hours: float | None = None
    seconds: dict[Reason, float] = {}
    sees_waits: bool = True
    sees_start_up: bool = True
    saves: Saves | None = None
    is_cut_short: bool = False  # it failed or was killed, or its recording has no end
    steps: int = 0
    tentative: bool = False
    step_ms: float | None = None
    samples_per_second: float | None = None
    lost_hours_per_day: float | None = None  # a projection of its findings
    upper_bound: bool = False  # of that projection
    advice: tuple[Advice, ...] = ()

    @property
    def day(self) -> date:
        """In this machine's zone."""
        return date.fromtimestamp(self.unix_s)

    @property
    def length_s(self) -> float:
        return sum(self.seconds.values())

    @property
    def is_judged(self) -> bool:
        return self.step_ms is not None and not self.tentative


def review_row(catalog: Catalog, source: RunSource) -> ReviewRow:
    def compute() -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(
            _row(catalog, source), enc_hook=lambda number: number.item()
        )
        return plain

    row = msgspec.convert(catalog.stored(source, "review", compute), ReviewRow)
    # Not stored: a tuning's result is written after its trials' recordings.
    if row.output_folder is not None and is_listed_in_a_tuning(source.path):
        return replace(row, is_trial=True)
    return row


def run_figures(run: Run, diagnosis: Diagnosis) -> dict[str, float]:
    """What a review knows of one start alone. An unknown figure is left out."""
    seconds, side = seconds_by_reason(run, diagnosis, with_warm_up=True), _side(run, diagnosis)
    figures = {f"time_s/{reason}": time_s for reason, time_s in seconds.items()}
    if length_s := sum(seconds.values()):
        figures["device_hours"] = length_s * job_size(run) / 3600
        if diagnosis.attribution.steps.wait_ms is not None:
            figures["trained_share"] = seconds.get("trained", 0.0) / length_s
    if side is not None:
        figures["step_ms"] = side.mean_step_ms
        if side.samples_per_second is not None:
            figures["samples_per_second"] = side.samples_per_second
    return figures


def _row(catalog: Catalog, source: RunSource) -> ReviewRow:
    faults: list[Notice] = []
    notes = read_notes(source.notes_files, faults)
    row = ReviewRow(
        run=source.name,
        unix_s=_written_unix_s(source),
        framework=source.formats[0],
        verdict="unreadable",
        finding="",
        given_job=notes.job,
        output_folder=_output_folder(source),
        owner=notes.owner,
        commit=notes.commit,
        price_per_device_hour=notes.price_per_device_hour,
        run_hours=notes.run_hours,
        notes_faults=tuple(map(str, faults)),
    )
    try:
        run = catalog.load(source)
    except ProfileError as error:
        return replace(row, finding=str(error))
    return _with_figures(_with_facts(row, run), run, diagnosis_of(catalog, source, run))


def _with_facts(row: ReviewRow, run: Run) -> ReviewRow:
    def known(name: str) -> list[Any]:
        return [value for device in run.devices if (value := getattr(device.facts, name))]

    def first(name: str) -> Any:
        return next(iter(known(name)), None)

    script, endings = first("script"), set(known("ended"))
    outside = run.tables.get("outside_steps")
    sees_start_up = outside is not None and "start_up" in set(outside["activity"])
    # As with `--seconds`, the job went on after its recording.
    is_sample = sees_start_up and not endings
    return replace(
        row,
        unix_s=_told_unix_s(known("started_unix_s"), known("collected_at")) or row.unix_s,
        framework=first("framework") or row.framework,
        scheduler_job=first("job_name"),
        script=script and PureWindowsPath(script).name,  # which knows both kinds of slash
        command=first("command"),
        account=first("owner"),
        owner=row.owner or first("owner"),
        commit=row.commit or first("commit"),
        hosts=tuple(sorted(set(known("host")))),
        tracker=dict(first("tracker") or ()),
        is_trial=bool(known("is_trial")),
        devices=job_size(run),
        is_recording=bool(known("started_unix_s")) and not is_sample,
        sees_start_up=sees_start_up,
        # Ctrl+C is somebody's decision, and no failure.
        is_cut_short=endings != {"finished"} and not known("was_interrupted"),
    )


def _with_figures(row: ReviewRow, run: Run, diagnosis: Diagnosis) -> ReviewRow:
    side = _side(run, diagnosis)
    seconds = seconds_by_reason(run, diagnosis, with_warm_up=row.is_recording)
    recurring = [finding for finding in diagnosis.losses if finding.recurs]
    if not row.is_recording:  # what happens once says nothing of a longer run
        once = {*ONCE, "paused", "compile"} - set(map(reason_of, recurring))
        seconds = {reason: own for reason, own in seconds.items() if reason not in once}
    # Compilations that have stopped coming are paid again at every start, as start-up is.
    advised = [own for own in diagnosis.losses if own.recurs or own.activity == "compile"]
    if diagnosis.start_up is not None:
        advised.append(diagnosis.start_up)
    row = replace(
        row,
        verdict=_verdict(diagnosis),
        finding=wording.capitalized(wording.sentence(diagnosis)),
        captured=_captured(run, sum(seconds.values())),
        seconds=seconds,
        sees_waits=not diagnosis.step_count or diagnosis.attribution.steps.wait_ms is not None,
        saves=saves_of(run, diagnosis) if row.is_recording else None,
        steps=diagnosis.step_count if run.outline is None else run.outline.last_step,
        tentative=diagnosis.tentative,
        step_ms=side and side.mean_step_ms,
        samples_per_second=side and side.samples_per_second,
        upper_bound=any(finding.upper_bound for finding in recurring),
        advice=_advice_on_stop(diagnosis, seconds)
        or tuple(_advice(finding, seconds) for finding in advised if finding.actions),
    )
    if not row.is_judged or row.verdict in ("unknown", "stopped"):
        return row
    # Findings on different models or ranks may overlap, and a day has only so many hours.
    lost_hours = sum(finding.device_hours_per_day or 0.0 for finding in recurring)
    return replace(row, lost_hours_per_day=float(min(lost_hours, row.devices * HOURS_PER_DAY)))


def _advice_on_stop(diagnosis: Diagnosis, seconds: dict[Reason, float]) -> tuple[Advice, ...]:
    """What hangs or ran out will end the next start too, so a faster step would not help."""
    stop = diagnosis.stop
    if "hung" in seconds:
        text = f"{wording.stop_sentence(diagnosis)} {wording.next_action(diagnosis)}"
        hung_share = seconds["hung"] / sum(seconds.values())
        return (Advice(reason="hung", text=text, won_share=hung_share, upper_bound=True),)
    if stop is None or stop.reason in ("error", "hang", "worker_killed"):
        return ()
    text = wording.next_action(diagnosis)
    return (Advice(reason="between_starts", text=text, won_share=None, upper_bound=False),)


def _advice(finding: Finding, seconds: dict[Reason, float]) -> Advice:
    action = finding.actions[0]
    won_share = None
    if action.speedup is not None and seconds:
        # A speed-up is of the steps, except that of start-up, which is of the whole job.
        left_out = () if finding.activity == "start_up" else (*ONCE, "paused")
        sped_up_s = sum(time_s for reason, time_s in seconds.items() if reason not in left_out)
        won_share = max(1 - 1 / action.speedup, 0.0) * sped_up_s / sum(seconds.values())
    # Outside training, only the whole cure says which loader is meant.
    names_loader = finding.cause == "input" and finding.activity != "training"
    return Advice(
        reason=reason_of(finding),
        text=wording.cure(finding) if names_loader else wording.action_sentence(finding, action),
        won_share=won_share,
        upper_bound=finding.upper_bound or action.upper_bound,
    )


def _verdict(diagnosis: Diagnosis) -> str:
    """The JSON calls all time outside the input pipeline compute, which a reader would not."""
    top = diagnosis.top
    if diagnosis.is_stopped:
        return "stopped"
    if top is not None and top.activity != "training" and top.cause != "input":
        return top.activity.replace("_", "-")
    is_host_work = top is not None and top.cause == "compute" and top.is_host_work
    return "host work" if is_host_work else diagnosis.verdict


def _side(run: Run, diagnosis: Diagnosis) -> Side | None:
    """As a comparison has it: of the whole job, after warm-up."""
    try:
        return side_of(run, diagnosis)
    except ProfileError:  # no steps
        return None


def _output_folder(source: RunSource) -> str | None:
    if not START_NAME.fullmatch(source.path.name):
        return None
    return source.name.rpartition("/")[0] or PureWindowsPath(source.location).parent.name


def _captured(run: Run, length_s: float) -> str:
    devices = counted(job_size(run), wording.device_noun(run.devices))
    if len(run.devices) < job_size(run):
        devices = f"{len(run.devices):,} of {devices}"
    return f"{devices}, {duration(1000 * length_s) if length_s else 'no steps'}"


def _written_unix_s(source: RunSource) -> float:
    written_ns = max(file.mtime_ns for part in source.parts for file in part.files)
    return min(max(written_ns / 1e9, 0.0), datetime.now(UTC).timestamp())


def _told_unix_s(started: list[float], collected: list[str]) -> float | None:
    """None unless it is in the past, whatever the job's clock said."""
    with suppress(ValueError, OverflowError):
        told = min(started) if started else datetime.fromisoformat(min(collected)).timestamp()
        return float(told) if 0 < told <= datetime.now(UTC).timestamp() else None
    return None
