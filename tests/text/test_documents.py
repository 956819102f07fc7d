import math
import tracemalloc

import pytest

from profiling.errors import ProfileError
from profiling.limits import MAX_JSON_NESTING
from profiling.readers.text import decoding, read_json


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_any_unicode_encoding(saved, encoding):
    assert read_json(saved('{"unit": "µs",\r\n"n": 1}'.encode(encoding))) == {"unit": "µs", "n": 1}


def test_nan_as_python_writes_it(saved):
    assert math.isnan(read_json(saved("[NaN]"))[0])


def test_brackets_in_strings_are_no_nesting(saved):
    assert read_json(saved('["\\"' + "[" * 1000 + '\\\\", 1]'))[1] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ('{"a":\n[1, 2', "cut off or damaged at line 2"),
        ("[" * (MAX_JSON_NESTING + 1) + "]" * (MAX_JSON_NESTING + 1), "nested deeper"),
    ],
    ids=["empty", "cut", "deep"],
)
def test_a_bad_document_is_an_error(saved, text, cause):
    with pytest.raises(ProfileError, match=rf"^input\.txt: .*{cause}"):
        read_json(saved(text))


def test_a_document_past_the_size_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_JSON_DOCUMENT_BYTES", 4)
    with pytest.raises(ProfileError, match="larger than the limit"):
        read_json(saved("[1, 2]"))


@pytest.mark.parametrize("block_bytes", [1, 2, 3, 5])
def test_nesting_is_counted_across_blocks(saved, monkeypatch, block_bytes):
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", block_bytes)
    deepest = "[" * MAX_JSON_NESTING + r'"\\\"[[{\\", "\n["' + "]" * MAX_JSON_NESTING
    assert read_json(saved(deepest))
    with pytest.raises(ProfileError, match="nested deeper"):
        read_json(saved(rf'["]]\\", {deepest}]'))


def test_endless_nesting_is_refused_in_little_memory(saved):
    file = saved(b"[" * 2**25)
    tracemalloc.start()
    try:
        with pytest.raises(ProfileError, match="nested deeper"):
            read_json(file)
        assert tracemalloc.get_traced_memory()[1] < file.size
    finally:
        tracemalloc.stop()
