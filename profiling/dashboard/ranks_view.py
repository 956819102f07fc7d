"""All ranks in the chosen model and steps, as the Overview and the Cluster page share them."""

from collections.abc import Callable

from ..analysis.ranks import Cluster, align
from ..analysis.steps import main_steps
from ..charts.drawing import COLORS, part_name
from ..charts.rank_charts import COLUMN_HELP, culprits, ranks_table, sees_accelerator
from . import link, widgets
from .view import View


def cluster_of(view: View) -> Cluster | None:
    """Of all steps. None unless several devices have the chosen model."""
    # Ranks may number the same graph differently, so main models go together whatever their ids.
    model = None if view.model_steps is main_steps(view.device) else view.model
    key = f"cluster {id(view.run)} {model}"
    return view.catalog.remember(view.source, key, lambda: align(view.run.devices, model))


def draw_ranks_table(
    view: View, cluster: Cluster, most: int, then: Callable[[], None] = lambda: None
) -> None:
    rows = view.remember("ranks", lambda: ranks_table(cluster, culprits(view.diagnosis)))
    names = {f"{part_name(part, sees_accelerator(cluster))} (%)": part for part in COLORS}

    def select(device: int) -> None:
        link.choose(device=device)
        then()

    widgets.table(
        rows,
        "Devices",
        ids=rows.iloc[:, 0].tolist(),
        on_click=select,
        marked=view.device.id,
        most=most,
        help=COLUMN_HELP,
        bars={column: COLORS[names[column]] for column in rows.columns if column in names},
        stem=view.name_of_file(device=False),
    )
