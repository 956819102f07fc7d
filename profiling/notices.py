"""Something to know about the input: a sentence for people, and a code for programs."""

from typing import Literal, Self

Code = Literal[
    "unreadable",  # a file or part could not be used at all
    "damaged",  # rows or events were skipped
    "cut_off",  # a file ends early, or a recording has no end
    "ignored",  # a file or value was understood and left out
    "bad_notes",  # run.json is broken
    "duplicate",  # the same data twice
    "mismatch",  # files that should agree do not
    "ranks_absent",
    "rank_unreadable",  # its files are there, so the others cannot be judged without it
    "lost_events",  # the profiler or the recorder dropped some
    "inferred",  # read from the data's shape, since the profile does not say
    "not_recorded",  # the capture lacks something, which another setting would give
    "excerpt",  # a long recording was read in part
    "trial",  # `tune` ran the script
    "slowed",  # something slows the job's own work, so that no lost time shows it
    "search",  # about the search for runs, not about one of them
]


class Notice(str):
    """It is its sentence. Programs look at `code`, never at the English."""

    code: Code

    def __new__(cls, code: Code, text: str) -> Self:
        notice = super().__new__(cls, text)
        notice.code = code
        return notice

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, str(self)
