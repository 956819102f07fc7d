"""All ranks in the chosen model and steps, as the Overview and the Cluster page share them."""

from collections.abc import Callable

from ..analysis.ranks import Cluster
from ..analysis.steps import steps_by_model
from ..charts.drawing import COLORS, part_name
from ..charts.rank_charts import (
    COLUMN_HELP,
    after_warm_up,
    cluster_of_run,
    culprits,
    ranks_table,
    sees_accelerator,
)
from ..wording import device_noun
from . import link, widgets
from .view import View


def table_note(noun: str) -> str:
    return (
        f"Each {noun}'s own time after warm-up, so only a late {noun} shows the cause of its "
        f"delay. A click selects a {noun}."
    )


def cluster_of(view: View) -> Cluster | None:
    """Of all steps. None unless several devices have the chosen model."""
    # Ranks may number the same graph differently, so main models go together whatever their ids.
    model = view.lesser_model
    key = f"cluster {view.run_key} {model}"
    return view.catalog.remember(
        view.source, key, lambda: cluster_of_run(view.run_diagnosis, model)
    )


def select_device(view: View, cluster: Cluster, device: int, **others: object) -> None:
    """It stays with the model on screen, where that device would open on another."""
    if len(steps_by_model(view.run.device(device))) > 1:
        model = cluster.model_of(cluster.ids.tolist().index(device))
        others = {"model": model, "steps": link.get("steps"), "step": link.get("step")} | others
    link.choose(device=device, **others)


def draw_ranks_table(
    view: View, cluster: Cluster, most: int, then: Callable[[], None] = lambda: None
) -> None:
    at_fault = culprits(view.diagnosis, view.lesser_model)
    rows = view.remember_for_all_devices(
        "ranks",
        lambda: ranks_table(after_warm_up(cluster, view.diagnosis, view.lesser_model), at_fault),
    )
    names = {f"{part_name(part, sees_accelerator(cluster))} (%)": part for part in COLORS}

    def select(device: int) -> None:
        select_device(view, cluster, device)
        then()

    widgets.table(
        rows,
        f"{device_noun(view.run.devices).capitalize()}s",
        ids=rows.iloc[:, 0].tolist(),
        on_click=select,
        marked=view.device.id,
        most=most,
        help=COLUMN_HELP,
        bars={column: COLORS[names[column]] for column in rows.columns if column in names},
        stem=view.name_of_file(device=False),
    )
