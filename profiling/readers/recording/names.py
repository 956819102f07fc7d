"""How a recording's files are named. Version 1's names never change, whatever the recorder does."""

import re

SIDE_NAME = "stallscope_recording_{rank}.jsonl"
ROWS_NAME = "minddata_getnext_profiling_{rank}.txt"  # version 1 only
SIDE_FILE = re.compile(r"stallscope_recording_(\d{1,9})\.jsonl")
LOADER_NAME = re.compile(r"loader-(.*)-line(\d{1,9})(-\d+)?")
START_NAME = re.compile(r"start-\d+")
