from profiling.demo import kineto
from profiling.demo.simulation import simulate
from tests.apps import opened, shown
from tests.runs import times


def test_a_path_in_a_link_opens_only_where_no_folder_was_given(tmp_path):
    kineto.write_traces(tmp_path / "mine", simulate(times(40, 9), times(60, 9), workers=0))
    (tmp_path / "served").mkdir()

    assert "mine · PyTorch" in shown(opened(path=str(tmp_path / "mine")))
    refused = shown(opened(tmp_path / "served", path=str(tmp_path / "mine")))
    assert "opens only its own folders" in refused
    assert "PyTorch" not in refused


def test_a_link_to_a_path_that_is_gone_shows_no_other_run(tmp_path):
    app = opened(path=str(tmp_path / "gone"))

    assert "gone" in app.warning[0].value
    assert not app.metric


def test_a_broken_run_shows_its_reason_in_the_page(tmp_path):
    (tmp_path / "w.1.pt.trace.json").write_text('{"traceEvents": [')

    assert "w.1.pt.trace.json" in shown(opened(tmp_path))
