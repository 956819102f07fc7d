"""How a recording's files are named."""

import re

SIDE_NAME = "stallscope_recording_{rank}.jsonl"
SIDE_FILE = re.compile(r"stallscope_recording_(\d{1,9})\.jsonl")
NUMBERED_FILE = re.compile(
    r"stallscope_recording_(?P<rank>\d{1,9})\.(?P<kind>lines|minutes|segments)-(?P<number>\d{1,9})"
    r"\.(jsonl|csv|gz)"
)
START_NAME = re.compile(r"start-\d+")
