"""Measures Stallscope's speed beside its peers, and prints a Markdown table."""

import argparse
import compileall
import os
import sys
import time
import traceback
from contextlib import redirect_stdout

from .speed import commands, dashboard, follow, loading, long_runs, machine, recorder
from .speed.peers import PeerUnavailable
from .speed.places import ROOT
from .speed.table import Line, markdown, unmeasured

ROWS = {
    "mindspore": loading.mindspore,
    "top-five": loading.top_five,
    "trace": loading.trace,
    "real-trace": loading.real_trace,
    "large-trace": loading.large_trace,
    "huge-trace": loading.huge_trace,
    "xprof": loading.xprof,
    "start-up": commands.start_up,
    "summary": commands.summary_of_ranks,
    "many-ranks": commands.summary_of_many_ranks,
    "browser": dashboard.browser,
    "page-change": dashboard.page_change,
    "ranks": dashboard.ranks,
    "many-ranks-page": dashboard.many_ranks_page,
    "follow": follow.follow,
    "review": loading.review,
    "day": long_runs.day,
    "week": long_runs.week,
    "recorder": recorder.recorder,
    "recorder-cost": recorder.cost,
    "recorder-hour": recorder.hour,
}


def main() -> int:
    """1 if a row failed or gave a wrong answer. A missed target only shows in the table."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"no row is called {unknown[0]}. There are: {', '.join(ROWS)}.")
    if sys.platform != "linux":
        parser.error("peak memory is read from /proc, which needs Linux.")

    # As an install does, and as is done for the peers: the environment may forbid caching bytecode.
    compileall.compile_dir(ROOT / "profiling", quiet=1)
    load_at_start = os.getloadavg()[0]
    lines: list[Line] = []
    failed = False
    for name in names:
        started = time.monotonic()
        try:
            with redirect_stdout(sys.stderr):
                lines.extend(ROWS[name]())
        except PeerUnavailable as reason:
            lines.append(unmeasured(name, reason))
        except Exception as error:  # the other rows took minutes, and are still worth having
            traceback.print_exc()
            lines.append(Line(name, "", "", f"failed: {type(error).__name__}", "", False))
            failed = True
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    print(f"{markdown(lines)}\n\n{machine.described(load_at_start)}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
