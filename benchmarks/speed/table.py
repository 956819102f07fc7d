"""The lines of the result, each judged against its target."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

from .measuring import Measurement

_HEADERS = ("Work", "Stallscope", "Beside", "Result", "Target", "Met")


@dataclass(frozen=True)
class Line:
    work: str
    ours: str
    beside: str
    result: str
    target: str
    met: bool | None  # None if it could not be measured


def unmeasured(work: str, reason: object, ours: str = "") -> Line:
    return Line(work, ours, str(reason), "", "", None)


def faster(work: str, ours: Measurement, name: str, peer: Measurement, target: float) -> Line:
    ratio = peer.seconds / ours.seconds
    beside = f"{name}: {time_text(peer.seconds)}"
    return Line(
        work,
        time_text(ours.seconds),
        beside,
        f"{ratio:,.1f}× faster",
        f"{target}×",
        ratio >= target,
    )


def leaner(ours: Measurement, name: str, peer: Measurement, most: float) -> Line:
    share = ours.peak_mb / peer.peak_mb
    sizes = f"{ours.peak_mb:,.0f} MB", f"{name}: {peer.peak_mb:,.0f} MB"
    return Line("… peak memory", *sizes, f"{share:.2f}× the memory", f"≤ {most}×", share <= most)


def scales(work: str, large_s: float, name: str, small_s: float, most: int) -> Line:
    ratio = large_s / small_s
    beside = f"{name}: {time_text(small_s)}"
    return Line(
        work, time_text(large_s), beside, f"{ratio:.1f}× the time", f"≤ {most}×", ratio <= most
    )


def fits(work: str, large: Measurement, name: str, small: Measurement, under_mb: int) -> Line:
    ours, beside = f"{large.peak_mb:,.0f} MB", f"{name}: {small.peak_mb:,.0f} MB"
    return Line(work, ours, beside, ours, f"< {under_mb:,} MB", large.peak_mb < under_mb)


def time_text(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def markdown(lines: Iterable[Line]) -> str:
    verdicts = {True: "yes", False: "**no**", None: "not measured"}
    rows = [(*astuple(line)[:-1], verdicts[line.met]) for line in lines]
    return "\n".join(f"| {' | '.join(row)} |" for row in (_HEADERS, ("---",) * 6, *rows))
