"""Every page on every run, without a browser."""

import re

import pytest
from streamlit.testing.v1 import AppTest

from profiling import find_runs
from profiling.demo import kineto, mindspore, recording
from profiling.demo.simulation import simulate
from tests.runs import times
from tests.support import ROOT

RUN_PAGES = ("overview", "get_next", "device_queue", "iterations", "operators", "cluster")
STARVED = "synthetic-classifier/1-rank-2-starved"


def script(pages, paths):
    from profiling.dashboard.settings import Settings
    from profiling.dashboard.shell import run_dashboard

    run_dashboard(pages, Settings(paths=paths))


def opened(folder=None, **link):
    paths = () if folder is None else (str(folder),)
    app = AppTest.from_function(script, args=(ROOT / "pages", paths), default_timeout=120)
    app.query_params.update(link)
    return app.run()


def shown(app, page=None):
    """All the text of a page, which must have drawn without a fault."""
    if page is not None:
        app.switch_page(str(ROOT / "pages" / f"{page}.py")).run()
    assert [error.value for error in app.exception] == []
    kinds = ("title", "header", "subheader", "markdown", "caption", "info", "success", "error")
    texts = [element.value for kind in kinds for element in app.get(kind)]
    texts += [element.proto.title for kind in kinds[-3:] for element in app.get(kind)]
    texts += [f"{metric.label}: {metric.value}" for metric in app.metric]
    text = "\n".join(texts)
    assert not re.search(r"\b(nan|NaN|inf|None)\b(?!\.)", text), text
    return text


def check_all_pages(folder):
    sources = find_runs(folder)
    for source in sources:
        app = opened(folder, run=source.name)
        for page in RUN_PAGES:
            text = shown(app, page)
            assert not app.error, (source.name, page, text)
            # Each answers in words, or says what is missing.
            assert app.header or app.info or "#### " in text, (source.name, page)
    return len(sources)


def test_every_demo_run_shows_on_every_page(demo):
    assert check_all_pages(demo) == 9


@pytest.mark.parametrize("family", ["mindspore", "ascend", "pytorch"])
def test_every_sample_shows_on_every_page(samples, family):
    assert check_all_pages(samples / family) > 10


@pytest.mark.parametrize("steps", [1, 2, 5, 30_000])
def test_very_few_and_very_many_steps(tmp_path, steps):
    timelines = simulate(times(30, steps, ranks=2), times(18, steps, ranks=2), workers=1)
    for rank, timeline in enumerate(timelines):
        mindspore.write_sink_mode(tmp_path, timeline, rank=rank)

    assert check_all_pages(tmp_path) == 1


def test_without_a_folder_the_demo_opens_on_its_worst_device_and_is_labelled():
    app = opened()

    text = shown(app)

    assert "Synthetic demo data" in text
    assert "Rank 2 waits for data 47% of the time" in text
    assert app.selectbox("pick_device").options[2] == "Rank 2 ▲ worst"
    assert app.selectbox("pick_device").value == 2


def test_the_demo_has_something_on_every_page():
    app = opened()

    assert "Fetches: 160" in shown(app, "get_next")
    assert "The pipeline falls behind" in shown(app, "device_queue")
    assert "Cause: input" in shown(app, "iterations")
    assert "MapOp (id 1) starves training" in shown(app, "operators")
    assert "holds up the other 7" in shown(app, "cluster")
    assert "B is faster, through input" in shown(app, "compare")
    assert "device-hours a day" in shown(app, "review")


def test_no_operator_is_blamed_on_a_device_that_does_not_wait():
    assert "No operator is blamed" in shown(opened(run=STARVED, device="0"), "operators")


def test_figures_follow_the_range_and_another_run_resets_it():
    app = opened(run=STARVED, device="3", steps="11-30")
    assert "Fetches: 20" in shown(app, "get_next")

    app.selectbox("pick_run").select("synthetic-detector/slow-transfer").run()

    assert "Fetches: 300" in shown(app)
    assert app.query_params["device"] in ("0", ["0"])
    assert "steps" not in app.query_params


def test_a_link_with_nonsense_falls_back_and_says_so():
    app = opened(run="../../etc", device="x", steps="9-", model="?", top="-3")

    assert "Rank 2 waits" in shown(app)
    assert "is not here" in app.warning[0].value


def test_an_unknown_device_lists_the_valid_ones():
    app = opened(run=STARVED, device="12")

    assert "no device 12. Its devices: 0–7" in app.warning[0].value
    assert "· rank 2" in shown(app)


def test_too_few_steps_blame_no_device_and_no_stage(tmp_path):
    load_ms = times(40, 2, ranks=2) * [[1], [3]]
    kineto.write_traces(tmp_path, simulate(load_ms, times(60, 2, ranks=2), workers=0))
    app = opened(tmp_path)

    assert "Perhaps lost here" in shown(app)
    assert app.selectbox("pick_device").options == ["Rank 0", "Rank 1"]


def test_a_finding_on_another_device_leads_to_its_steps():
    app = opened(run=STARVED, device="0")

    app.button("show finding 0").click().run()

    assert app.selectbox("pick_device").value == 2
    assert not app.button


def test_the_overview_follows_the_chosen_model():
    app = opened(run="synthetic-detector/several-models")
    main = next(metric.value for metric in app.metric if metric.label == "Step time")

    app.selectbox("pick_model").select(3).run()

    assert f"Step time: {main}" not in shown(app)


def test_the_queues_answer_follows_the_range():
    run = "synthetic-classifier/2-epoch-stalls"

    assert "falls behind" in shown(opened(run=run, steps="35-45"), "device_queue")
    assert "keeps up" in shown(opened(run=run, steps="60-70"), "device_queue")


def test_a_source_is_blamed_with_its_cure_and_no_queue_before_it():
    text = shown(opened(run="synthetic-classifier/2-epoch-stalls"), "operators")

    assert "starves training: it is where the data comes from" in text
    assert "**Cure:**" in shown(opened(run=STARVED), "operators")


def test_a_step_opens_in_a_short_run_too(tmp_path):
    timelines = simulate(times(40, 9, jitter=0), times(60, 9, jitter=0), workers=0)
    recording.write_recording(tmp_path, timelines)

    text = shown(opened(tmp_path, step="4"), "iterations")

    assert "Step 4\n" in text
    assert "input 40.0 ms (usually 40.0 ms)" in text


def test_the_heat_map_opens_on_each_runs_own_cause():
    app = opened(run=STARVED)
    shown(app, "cluster")

    app.selectbox("pick_run").select("synthetic-language-model/slow-device").run()

    assert app.session_state["pick_measure"] == "compute"


def test_compare_opens_on_the_run_and_its_neighbour_in_order():
    app = opened(run="synthetic-classifier/3-mended")

    shown(app, "compare")

    assert app.selectbox("pick_a").value == "synthetic-classifier/2-epoch-stalls"
    assert app.selectbox("pick_b").value == "synthetic-classifier/3-mended"


def test_a_run_is_not_compared_with_itself(tmp_path):
    recording.write_recording(tmp_path, simulate(times(40, 9), times(60, 9), workers=0))

    assert "A and B are the same" in shown(opened(tmp_path), "compare")


def test_the_what_if_control_predicts():
    app = opened(run="synthetic-vision-transformer/4-workers")
    assert "Recommended: 8 workers" in shown(app)

    next(field for field in app.number_input if field.label == "Workers to try").set_value(2).run()

    assert "Throughput: 0.50×" in shown(app)


def test_what_if_is_about_the_starved_rank_when_another_is_chosen():
    text = shown(opened(run=STARVED, device="0"))

    assert "What if, on rank 2" in text
    assert "The workers are those of MapOp (id 1)" in text


def test_iterations_list_the_model_that_msprof_drops():
    app = opened(run="synthetic-detector/several-models")
    shown(app, "iterations")

    models = app.dataframe[-1].value["Model"].tolist()

    assert models == ["1", "2", "3", "7 (msprof drops it)", "framework steps"]


def test_the_review_searches_and_filters():
    app = opened()
    shown(app, "review")

    next(box for box in app.text_input if box.label == "Search").input("CLASSIFIER").run()
    assert len(app.dataframe[0].value) == 3
    app.multiselect[0].select("healthy").run()
    assert app.dataframe[0].value["Run"].tolist() == ["synthetic-classifier/3-mended"]


def test_the_latest_runs_leave_mended_faults_out_and_filters_hold():
    app = opened()
    shown(app, "review")

    app.text_input("review_search").input("classifier").run()
    app.toggle("review_latest").set_value(True).run()
    shown(app, "get_next")
    shown(app, "review")

    assert app.dataframe[0].value["Run"].tolist() == ["synthetic-classifier/3-mended"]


def test_a_typed_path_opens_only_where_no_folder_was_given(tmp_path):
    kineto.write_traces(tmp_path / "mine", simulate(times(40, 9), times(60, 9), workers=0))
    (tmp_path / "served").mkdir()

    assert "idles the GPU 40%" in shown(opened(path=str(tmp_path / "mine")))
    assert "No profile was found" in shown(opened(tmp_path / "served", path=str(tmp_path / "mine")))
    assert "mount it" in shown(opened(path="s3://bucket/run"))


def test_a_broken_run_shows_its_reason_in_the_page(tmp_path):
    (tmp_path / "w.1.pt.trace.json").write_text('{"traceEvents": [')

    assert "w.1.pt.trace.json" in shown(opened(tmp_path))


def test_a_missing_wait_says_how_to_record_it(tmp_path):
    timelines = simulate(times(40, 9), times(60, 9), workers=0)
    kineto.write_traces(tmp_path, timelines, kineto.Capture(marks_fetches=False))
    app = opened(tmp_path)

    assert "Wait share: unknown" in shown(app)
    assert "stallscope record" in shown(app, "get_next")


def test_an_outdated_slider_at_its_full_range_does_not_freeze_a_growing_run(tmp_path):
    def write(steps):
        (timeline,) = simulate(times(30, steps), times(20, steps), workers=1)
        mindspore.write_iterator_mode(tmp_path, timeline)

    write(40)
    app = opened(tmp_path, follow="1", steps="5-20")
    write(70)

    app.sidebar.slider[0].set_value((1, 40)).run()

    assert "steps" not in app.query_params
    assert app.sidebar.slider[0].value == (1, 70)
