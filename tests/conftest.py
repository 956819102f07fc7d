import pytest

from tests.support import ROOT, require


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STALLSCOPE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def samples():
    folder = ROOT.parent / "shared" / "samples"
    require(folder.is_dir(), "the sample profiles are not at ../shared/samples")
    return folder


@pytest.fixture
def cli(capsys):
    """Runs a command in this process and gives (exit code, stdout, stderr)."""
    from profiling.cli import main

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return (code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def demo(private_cache):
    from profiling.catalog.demo_folder import demo_folder

    return demo_folder()
