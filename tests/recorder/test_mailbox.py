import pytest

from profiling.recorder import mailbox
from profiling.recorder.mailbox import Mailbox, Sender

SECOND_US = 10**6


@pytest.fixture
def box(monkeypatch):
    monkeypatch.setattr(mailbox, "MOST_BYTES", 4)
    opened = Mailbox(None)
    yield opened
    opened.remove()


def test_lines_wait_in_the_worker_while_the_rank_takes_none(box):
    sender = Sender(box.address())
    sender.write(b"first\n", 100 * SECOND_US)
    sender.write(b"second\n", 101 * SECOND_US)

    assert box.take(102 * SECOND_US) == b"first\n"
    sender.write(b"third\n", 103 * SECOND_US)
    assert box.take(104 * SECOND_US) == b"second\nthird\n"
    sender.close()


def test_a_worker_gives_up_once_the_mailbox_has_stayed_full(box):
    sender = Sender(box.address())
    sender.write(b"first\n", SECOND_US)

    with pytest.raises(OSError, match="takes no lines"):
        sender.write(b"second\n", 100 * SECOND_US)
    sender.close()
