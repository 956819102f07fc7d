import pytest

from profiling.catalog import loading, runs


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """The folder of an empty disk cache. The memory cache starts empty too."""
    folder = tmp_path_factory.mktemp("own") / "cache"
    monkeypatch.setenv("STALLSCOPE_CACHE_DIR", str(folder))
    runs._place_of_shelf.cache_clear()
    return folder


@pytest.fixture
def reads(monkeypatch):
    """The parts that readers were asked for."""
    asked, read_part = [], loading.read_part

    def counting(part, options):
        asked.append(part)
        return read_part(part, options)

    monkeypatch.setattr(loading, "read_part", counting)
    return asked
