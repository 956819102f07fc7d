import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def require(available, reason):
    """Skips a test that lacks something, except in CI, where nothing may be skipped."""
    if available:
        return
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
