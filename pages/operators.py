"""Which operator starves it?"""

import streamlit as st

from profiling import wording
from profiling.analysis.operators import bottleneck_operator
from profiling.charts.captions import operators_sentence
from profiling.charts.listings import operators_table
from profiling.charts.markdown import with_code
from profiling.charts.operator_graph import pipeline_chart, queue_history_chart
from profiling.dashboard import widgets
from profiling.dashboard.view import current_view

view = current_view()
device, operators = view.device, view.device.operators

if operators is None or operators.empty:
    widgets.missing(
        "The pipeline's operators were not recorded",
        "A PyTorch DataLoader has no operator graph: see Get-next for its waits."
        if device.facts.framework == "PyTorch"
        else "MindSpore writes them to `pipeline_profiling_N.json` when you profile with "
        "`mindspore.Profiler(data_process=True)`.",
    )
else:
    starved = view.diagnosis.starves(device)
    bottleneck = bottleneck_operator(operators) if starved else None
    widgets.answer(operators_sentence(device, starved, bottleneck))
    named = [f for f in view.diagnosis.losses if f.concerns(device.id) and f.operator is not None]
    if named:
        st.markdown(f"**Cure:** {with_code(wording.cure(named[0]))}")
    if view.step_range is not None:
        st.caption("Operators are sampled over time, not by step: this page is the whole run's.")
    widgets.section("Pipeline", "Data flows along the arrows. Each queue is an operator's output.")
    widgets.chart(pipeline_chart(operators, bottleneck), "The pipeline's operators")
    if (history := queue_history_chart(operators)) is not None:
        widgets.section("Output queues over time", "Each from empty to full, as sampled.")
        widgets.chart(history, "Each operator's output queue over time")
    widgets.table(operators_table(operators, bottleneck), "Operators")
