import pytest

from profiling.readers.tree import File


@pytest.fixture
def saved(tmp_path):
    """Saves text or bytes, always under the same name."""

    def save(content):
        path = tmp_path / "input.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return File.at(path)

    return save
