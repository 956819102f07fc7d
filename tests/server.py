"""Starts the real server, and a browser, for a test."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support import ROOT, require

START_TIMEOUT_S = 120
ANNOUNCEMENT = r"Stallscope is at (http://[^\s?]+)/\S*\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, describe, timeout_s=START_TIMEOUT_S):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out: {describe()}"
        time.sleep(0.05)
    return value


@contextmanager
def running_process(command, ready, *, env=None, cwd=ROOT):
    """Yields the process and the match of the pattern `ready` in its output."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "output"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=cwd,
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

        def announced():
            assert process.poll() is None, f"it ended early:\n{log.read_text()}"
            return re.search(ready, log.read_text())

        try:
            yield process, wait_until(announced, log.read_text)
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            print(log.read_text())  # pytest shows it if the test failed


@contextmanager
def running_server(*serve_arguments, env=None):
    """Yields the base URL, without a final slash. To know the token, set STALLSCOPE_TOKEN."""
    command = [sys.executable, "-m", "profiling", "serve", "--port", 0, "--no-browser"]
    with running_process([*command, *serve_arguments], ANNOUNCEMENT, env=env) as (_, match):
        yield match[1]


@contextmanager
def running_browser():
    """Yields a Chromium that can reach nothing but 127.0.0.1."""
    require(shutil.which("chromium"), "Chromium is not on PATH")
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
