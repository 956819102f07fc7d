import math

import pytest

from profiling.errors import ProfileError
from profiling.limits import MAX_JSON_NESTING
from profiling.readers.text import lines, read_json


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_byte_order_mark_changes_nothing(saved, encoding):
    assert read_json(saved('{"unit": "µs",\r\n"n": 1}'.encode(encoding))) == {"unit": "µs", "n": 1}


def test_nan_as_python_writes_it(saved):
    assert math.isnan(read_json(saved("[NaN]"))[0])


def test_brackets_in_strings_are_no_nesting(saved):
    assert read_json(saved('["\\"' + "[" * 1000 + '\\\\", 1]'))[1] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ('{"a":\n[1, 2', "cut off or damaged.* line 2"),
        ('{"a": 1,\n}', "comma.* line"),
        ("[" * (MAX_JSON_NESTING + 1) + "]" * (MAX_JSON_NESTING + 1), "nested deeper"),
    ],
    ids=["empty", "cut", "comma", "deep"],
)
def test_a_bad_document_is_an_error(saved, text, cause):
    with pytest.raises(ProfileError, match=rf"^input\.txt: .*{cause}"):
        read_json(saved(text))


def test_a_document_past_the_size_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(lines, "MAX_JSON_DOCUMENT_BYTES", 4)
    with pytest.raises(ProfileError, match="larger than the limit"):
        read_json(saved("[1, 2]"))


def test_the_nesting_limit_is_exact(saved):
    deepest = "[" * MAX_JSON_NESTING + r'"\\\"[[{\\", "\n["' + "]" * MAX_JSON_NESTING
    assert read_json(saved(deepest))
    for too_deep in (rf'{{"]]\\": {deepest}}}', "[" * 2**20):
        with pytest.raises(ProfileError, match="nested deeper"):
            read_json(saved(too_deep))


@pytest.mark.parametrize(("owner", "code_page"), [("José", "cp1252"), ("张伟", "gbk")])
def test_a_windows_code_page_is_named_as_the_cause(saved, owner, code_page):
    file = saved(f'{{"owner": "{owner}", "rank": 3}}'.encode(code_page))
    with pytest.raises(ProfileError, match=r"^input\.txt: its encoding is not UTF-8"):
        read_json(file)
    notices = []
    assert read_json(file, notices)["rank"] == 3
    assert [(notice.code, "encoding" in notice) for notice in notices] == [("damaged", True)]


def test_a_cut_inside_a_letter_is_not_blamed_on_the_encoding(saved):
    with pytest.raises(ProfileError, match="cut off"):
        read_json(saved('{"owner": "José'.encode()[:-1]))
