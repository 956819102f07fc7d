"""The ranks that meet a device after every step, and so bound what it can gain."""

from dataclasses import dataclass

import numpy as np

from ...analysis.steps import Steps, main_steps
from ...errors import ProfileError
from ...model import Device, Floats, Run
from .observed import MOST_BATCHES, Observed, observe

# The peers that wait most are replayed too. The rest are taken to stall no more.
_REPLAYED_PEERS = 3
_STALLING_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Team:
    observed: list[Observed]  # the device first
    held_up_ms: list[Floats]  # each one's time per batch spent waiting for the others
    others_ms: Floats  # the slowest own work among the ranks that are not replayed
    peers: int  # whose own work is known
    unseen_peers: bool


def gather(run: Run, device: Device) -> Team:
    own = observe(device)
    peers = _synchronous(run, device, own.rows)
    stalling = _most_stalled(peers, own.rows)
    if stalling:
        own = observe(device, most_batches=MOST_BATCHES // (1 + len(stalling)))
        peers = _synchronous(run, device, own.rows)
    unseen = max(len(run.devices), device.facts.world_size or 1) > 1 + len(peers)
    steps = main_steps(device)
    if not peers or steps is None:
        nothing = np.zeros(len(own.stall_ms))
        return Team([own], [nothing], nothing, 0, unseen)

    everyone = {device: steps, **peers}
    meeting_ms = {d: _times(s, "communication_ms", own.rows) for d, s in everyone.items()}
    # The last rank to arrive waits for no one: its time is the collective's own.
    collective_ms = np.min(list(meeting_ms.values()), axis=0)
    replayed = {device: own}
    for peer in stalling:
        if peer in peers and (seen := _same_batches(peer, own)):
            replayed[peer] = seen
    others_ms = np.zeros(own.steps)
    for peer in peers.keys() - replayed.keys():
        own_ms = peers[peer].span_ms[own.rows] - meeting_ms[peer] + collective_ms
        wait_ms = _wait_cost(peers[peer], own.rows)
        cured_ms = wait_ms if _is_stalling(peers[peer], own.rows) else 0.0
        others_ms = np.maximum(others_ms, own_ms - cured_ms)
    return Team(
        observed=list(replayed.values()),
        held_up_ms=[own.per_batch(meeting_ms[rank] - collective_ms) for rank in replayed],
        others_ms=own.per_batch(others_ms),
        peers=len(peers),
        unseen_peers=unseen,
    )


def _synchronous(run: Run, device: Device, rows: slice) -> dict[Device, Steps]:
    """The other devices that took the same steps and timed their collectives."""
    own = main_steps(device)
    if own is None or "communication_ms" not in own.table:
        return {}
    return {
        peer: steps
        for peer in run.devices
        if peer is not device
        and (steps := main_steps(peer)) is not None
        and "communication_ms" in steps.table
        and np.array_equal(steps.numbers[rows], own.numbers[rows])
    }


def _most_stalled(peers: dict[Device, Steps], rows: slice) -> list[Device]:
    stalling = [peer for peer, steps in peers.items() if _is_stalling(steps, rows)]
    stalling.sort(key=lambda peer: -_wait_cost(peers[peer], rows).sum())
    return stalling[:_REPLAYED_PEERS]


def _is_stalling(steps: Steps, rows: slice) -> bool:
    return bool(_wait_cost(steps, rows).sum() > _STALLING_SHARE * steps.span_ms[rows].sum())


def _wait_cost(steps: Steps, rows: slice) -> Floats:
    return _times(steps, "exposed_wait_ms" if "exposed_wait_ms" in steps.table else "wait_ms", rows)


def _times(steps: Steps, name: str, rows: slice) -> Floats:
    values = steps.column(name)
    return np.zeros(rows.stop - rows.start) if values is None else np.nan_to_num(values[rows])


def _same_batches(peer: Device, own: Observed) -> Observed | None:
    try:
        seen = observe(peer, own.rows)
    except ProfileError:
        return None
    return seen if np.array_equal(seen.step_of_batch, own.step_of_batch) else None
