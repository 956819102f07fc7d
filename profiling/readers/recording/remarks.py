"""What is said alike of recordings of every version."""

from ...errors import ProfileError
from ...notices import Notice
from ...quantities import counted
from ..tree import File

READ_IN_BACKGROUND = (
    "a background thread takes this loader's batches, and its waits are not the training loop's"
)


def no_step_yet(file: File) -> ProfileError:
    return ProfileError(f"{file.label}: no step has been recorded yet.")


def lines_twice(file: File) -> Notice:
    return Notice("duplicate", f"{file.label}: it holds its lines twice. Each counts once.")


def dropped(file: File, count: int, noun: str) -> Notice:
    text = f"the disk fell behind, so the recorder dropped {counted(count, noun)}"
    return Notice("lost_events", f"{file.label}: {text}. The figures cover the rest.")
