"""Where the repository is, and where data and peers are kept."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "benchmarks" / "work"
