"""msprof-analyze's cluster step-trace table: device time per rank and step."""

import re

import pandas as pd

from ..errors import ProfileError
from ..model import Device, Facts
from ..notices import Notice
from ..quantities import counted
from .ascend_step_times import as_iterations, read_step_times, whole_numbers
from .contract import Part, Reading, ReadOptions
from .sqlite import database_files
from .tree import File, Folder

FORMAT = "msprof-analyze"
VERSION = 2

_CSV, _DATABASE = "cluster_step_trace_time.csv", "cluster_analysis.db"
_WHY_NO_WAIT = (
    "msprof-analyze's table holds device times only (open the ranks' *_ascend_pt folders too)"
)


def find_parts(folder: Folder) -> list[Part]:
    table = folder.file(_CSV)
    files = (*([table] if table else []), *database_files(folder, _DATABASE))
    return [Part(reader="cluster_analysis", files=files)] if files else []


def read_part(part: Part, options: ReadOptions) -> Reading:
    notices: list[Notice] = []
    for file in part.files:
        if file.name.lower() in (_CSV, _DATABASE):
            try:
                rows = read_step_times(file, "ClusterStepTraceTime", part.files, notices)
                return Reading(_devices(file, rows, notices), tuple(dict.fromkeys(notices)))
            except ProfileError as error:
                notices.append(Notice("unreadable", str(error)))
    raise ProfileError(" ".join(notices))


def _devices(file: File, rows: pd.DataFrame, notices: list[Notice]) -> tuple[Device, ...]:
    kind = rows["type"].str.strip().str.lower()
    ranks = rows.assign(rank=whole_numbers(rows["index"]))
    is_rank = (kind == "rank") & ranks["rank"].notna()
    if not is_rank.any():
        raise ProfileError(f"{file.label}: it has no rows of the type rank.")
    if unknown := int((~is_rank & (kind != "stage")).sum()):
        text = f"{file.label}: skipped {counted(unknown, 'row')} of no rank or stage."
        notices.append(Notice("damaged", text))
    ranks = ranks[is_rank].astype({"rank": int})
    stages = _stages_by_index(ranks) or _stages_by_members(rows.loc[kind == "stage", "index"])
    devices = []
    for _, own in ranks.groupby("rank"):
        rank = int(own["rank"].iloc[0])
        iterations, unmarked = as_iterations(own, file.label, notices)
        facts = Facts(
            rank=rank,
            stage=stages.get(rank),
            parallel_mode="pipeline" if stages else None,
            accelerator="NPU",
            runs_ahead=True,
            steps_inferred=unmarked,
            wait_unknown_because=_WHY_NO_WAIT,
        )
        devices.append(Device(id=rank, facts=facts, iterations=iterations))
    return tuple(devices)


def _stages_by_index(ranks: pd.DataFrame) -> dict[int, int]:
    """The database writes 0 where it knows no stage, so one value alone says nothing."""
    known = ranks.assign(stage=whole_numbers(ranks["stage"])).dropna(subset="stage")
    if known["stage"].nunique() < 2:
        return {}
    return dict(zip(known["rank"].tolist(), known["stage"].astype(int).tolist(), strict=True))


def _stages_by_members(member_lists: "pd.Series[str]") -> dict[int, int]:
    """Stages written as "(0, 1)" have no number, so they are counted in rank order."""
    groups = {
        tuple(sorted(map(int, re.findall(r"[0-9]{1,9}", text)))) for text in member_lists.unique()
    } - {()}
    if len(groups) < 2:
        return {}
    return {rank: stage for stage, members in enumerate(sorted(groups)) for rank in members}
