import json
import re

import numpy as np

from profiling import open_run
from profiling.demo import kineto
from profiling.demo.recorded_job import Job, write_job
from profiling.demo.simulation import simulate
from tests.apps import RECORDED, STARVED, charts, legend, opened, shown
from tests.runs import times

TIME = "Time along the run, by activity and cause"
CURVE = "Predicted throughput against workers"


def press(app, label):
    return next(button for button in app.button if button.label == label).click().run()


def test_it_opens_on_the_worst_device_and_gives_the_verdict_once():
    app = opened(run=STARVED)

    text = shown(app)

    assert "Synthetic demo data" in text
    assert text.count("Rank 2 waits for data") == 1
    assert app.selectbox("pick_device").options[2] == "Rank 2 ▲ worst"
    assert app.selectbox("pick_device").value == 2
    assert "Input 47%" in legend(charts(app)[TIME])


def test_a_recorded_job_shows_its_hot_line_with_source_and_its_workers_time():
    text = shown(opened(run=RECORDED))

    line = re.search(r"Hot line \S+\.py:(\d+) in", text)[1]
    assert re.search(rf" {line} \S", text.partition("Hot line")[2])
    assert re.search(r"Worker time of \d+ workers Running \d+%", text)


def test_show_its_steps_leaves_a_healthy_range_for_the_findings_own(samples):
    app = opened(samples / "ascend/cluster_data_parallel", steps="32-40")
    text = shown(app)
    assert "In steps 32–40" in text
    assert "Time is lost here" not in text
    assert "Over the whole run:** Rank 5" in text
    assert "This does not follow the chosen steps" in text

    text = shown(press(app, "Show its steps"))

    assert (app.query_params["steps"], app.query_params["device"]) == ("11-30", "5")
    assert "Rank 5" in app.header[0].value
    assert "cold" not in text.lower()


def test_a_stall_after_ten_healthy_steps_is_no_cold_start(samples):
    assert "cold" not in shown(opened(samples / "ascend/cluster_data_parallel")).lower()


def test_a_finding_on_another_device_leads_to_it_and_what_if_is_about_that_one():
    app = opened(run=STARVED, device="0")
    assert "What if, on rank 2" in shown(app)
    assert "The workers are those of MapOp (id 1)" in shown(app)

    assert press(app, "Show its steps").selectbox("pick_device").value == 2


def test_it_follows_the_chosen_model():
    app = opened(run="synthetic-detector/several-models")
    main = next(metric.value for metric in app.metric if metric.label == "Step time")

    app.selectbox("pick_model").select(3).run()

    assert f"Step time: {main}" not in shown(app)


def test_what_if_is_a_curve_with_its_range_and_todays_setting():
    app = opened(run="synthetic-vision-transformer/4-workers")

    curve = charts(app)[CURVE]

    assert legend(curve)[0] == "Range"
    marks = {mark["text"]: (mark["x"], mark["y"]) for mark in curve["layout"]["annotations"]}
    assert np.allclose(marks["Today"], (4, 1))
    assert marks["Recommended"][0] == 8
    assert "Recommended: 8 workers" in shown(app)


def test_too_few_steps_blame_no_device_and_no_stage(tmp_path):
    load_ms = times(40, 2, ranks=2) * [[1], [3]]
    kineto.write_traces(tmp_path, simulate(load_ms, times(60, 2, ranks=2), workers=0))
    app = opened(tmp_path)

    assert "Time is lost here" not in shown(app)
    assert app.selectbox("pick_device").options == ["Rank 0", "Rank 1"]


def test_with_as_many_workers_as_cores_there_is_one_piece_of_advice(tmp_path):
    write_job(tmp_path, Job(workers=2, cores=2))
    app = opened(tmp_path)

    text = shown(app)

    assert "raise `num_workers`" not in text.lower()
    assert "Recommended" not in text
    assert "Neither more workers nor a deeper prefetch" in text
    assert max(float(point[:4]) for point in charts(app)[CURVE]["data"][1]["text"]) < 1.05


def write_tuning(tmp_path, job, gain=1.5):
    write_job(tmp_path / "start-001", job)
    name = open_run(tmp_path).devices[0].loaders["name"][0]
    trials = [
        {"number": number, "recording": f"start-00{number}", "predicted": predicted}
        | {"speedup": speedup, "low": speedup - 0.1, "high": speedup + 0.1}
        | {"loaders": [{"name": name, "workers": workers}]}
        for number, workers, predicted, speedup in ((1, 4, None, 1.0), (2, 8, 1.7, gain))
    ]
    (tmp_path / "tuning-001.json").write_text(json.dumps({"trials": trials}))


def test_a_trials_measured_gain_stands_beside_the_recommendation(tmp_path):
    write_tuning(tmp_path, Job())

    text = shown(opened(tmp_path))

    assert "Recommended: 8 workers" in text
    assert "With 8 workers, a trial measured 1.50×." in text
    assert "With 4 workers, a trial" not in text


def test_a_count_that_a_trial_showed_no_gain_from_is_not_recommended(tmp_path):
    write_tuning(tmp_path, Job(), gain=1.02)

    app = opened(tmp_path)

    assert "With 8 workers, a trial measured 1.02×, which is no gain." in shown(app)
    assert "Recommended: " not in shown(app)
    assert [mark["text"] for mark in charts(app)[CURVE]["layout"]["annotations"]] == ["Today"]


def test_a_trial_that_changed_more_than_the_curves_workers_is_set_apart(tmp_path):
    write_tuning(tmp_path, Job())
    saved = json.loads((path := tmp_path / "tuning-001.json").read_text())
    first, second = saved["trials"]
    second["loaders"][0]["settings"] = {"num_workers": 8}
    other = {"name": "evaluation", "workers": 6, "settings": {"num_workers": 6}}
    third = second | {"number": 3, "loaders": [*second["loaders"], other], "speedup": 1.55}
    path.write_text(json.dumps({"trials": [first, second, third]}))

    alike, apart = charts(opened(tmp_path))[CURVE]["data"][-2:]

    assert (alike["name"], alike["y"]) == ("Measured in a trial", [1.0, 1.5])
    assert (apart["name"], apart["y"]) == ("Trial with other changes too", [1.55])


def test_a_trial_that_no_longer_waits_still_has_the_curve(tmp_path):
    healthy = Job(load_ms=20, checkpoint_ms=1)
    write_job(tmp_path / "plain" / "start-001", healthy)
    write_tuning(tmp_path / "tuning", healthy)

    plain, trial = opened(tmp_path / "plain"), opened(tmp_path / "tuning")

    assert "Healthy" in shown(plain) and CURVE not in charts(plain)
    assert "Healthy" in shown(trial) and "Measured in a trial" in legend(charts(trial)[CURVE])


def test_a_tunings_trials_lie_on_the_curve_unless_they_are_outside_the_served_folder(tmp_path):
    write_tuning(tmp_path, Job())

    measured = charts(opened(tmp_path))[CURVE]["data"][-1]

    assert (measured["x"], measured["y"]) == ([4, 8], [1.0, 1.5])
    assert measured["text"][1] == "Trial 2: measured 1.50×, predicted 1.70×"
    assert "Measured in a trial" not in legend(charts(opened(tmp_path / "start-001"))[CURVE])
