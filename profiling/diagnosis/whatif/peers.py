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
    stalling = _stalling(peers, own.rows)
    most_stalled = sorted(stalling, key=lambda peer: -stalling[peer])[:_REPLAYED_PEERS]
    if most_stalled:
        own = observe(device, most_batches=MOST_BATCHES // (1 + len(most_stalled)))
        peers = _synchronous(run, device, own.rows)
    unseen = max(len(run.devices), device.facts.world_size or 1) > 1 + len(peers)
    steps = main_steps(device)
    if not peers or steps is None:
        nothing = np.zeros(len(own.stall_ms))
        return Team([own], [nothing], nothing, 0, unseen)

    everyone = {device: steps, **peers}
    meeting_ms = {d: s.parts["communication"][own.rows] for d, s in everyone.items()}
    # The last rank to arrive waits for no one: its time is the collective's own.
    collective_ms = np.min(list(meeting_ms.values()), axis=0)
    replayed = {device: own}
    for peer in most_stalled:
        if peer in peers and (seen := _same_batches(peer, own)):
            replayed[peer] = seen
    others_ms = np.zeros(own.steps)
    for peer in peers.keys() - replayed.keys():
        own_ms = peers[peer].span_ms[own.rows] - meeting_ms[peer] + collective_ms
        cured_ms = _input_ms(peers[peer], own.rows) if peer in stalling else 0.0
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
    if own is None or len(run.devices) == 1 or "communication" not in own.parts:
        return {}
    return {
        peer: steps
        for peer in run.devices
        if peer is not device
        and (steps := main_steps(peer)) is not None
        and "communication" in steps.parts
        and np.array_equal(steps.numbers[rows], own.numbers[rows])
    }


def _stalling(peers: dict[Device, Steps], rows: slice) -> dict[Device, float]:
    """Those that wait for data themselves, with the time they lose."""
    return {
        peer: lost_ms
        for peer, steps in peers.items()
        if (lost_ms := float(_input_ms(steps, rows).sum()))
        > _STALLING_SHARE * steps.span_ms[rows].sum()
    }


def _input_ms(steps: Steps, rows: slice) -> Floats:
    return steps.parts["input"][rows] if "input" in steps.parts else np.zeros(1)


def _same_batches(peer: Device, own: Observed) -> Observed | None:
    try:
        seen = observe(peer, own.rows)
    except ProfileError:
        return None
    return seen if np.array_equal(seen.step_of_batch, own.step_of_batch) else None
