from tests.apps import opened, shown


def test_the_answer_follows_the_range():
    run = "synthetic-classifier/2-epoch-stalls"

    assert "falls behind" in shown(opened(None, "device_queue", run=run, steps="35-45"))
    assert "keeps up" in shown(opened(None, "device_queue", run=run, steps="60-70"))
