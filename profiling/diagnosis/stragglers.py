"""Who holds a team up: always the same devices, another in each step, or loaders all too slow."""

from dataclasses import replace

import numpy as np

from ..analysis.ranks import Grid
from ..model import Flags, Ints
from . import thresholds
from .changes import chance_of_at_least
from .team import COMMUNICATION, INPUT, Team


def straggler_rows(team: Team) -> Ints:
    """Devices whose own work exceeds their stage's, and more often than chance would have it."""
    margin_ms = thresholds.STRAGGLER_OF_STEP * float(team.span_ms.mean())
    mean_late_ms = team.late_ms.mean(axis=1)
    found = []
    for rows in team.cluster.stage_rows.values():
        usual_ms = np.quantile(mean_late_ms[rows], 0.5, method="lower")
        suspect = mean_late_ms[rows] - usual_ms >= margin_ms
        if not suspect.any():
            continue
        peers_ms = team.late_ms[rows[~suspect]]
        peers_ms = np.sort(peers_ms[peers_ms > margin_ms])
        for row in rows[suspect]:
            # Only lags like this device's count: jitter must not drown a few long pauses.
            late_ms = team.late_ms[row].clip(0)
            least_ms = max(margin_ms, float(late_ms @ late_ms / late_ms.sum()) / 2)
            count = int((late_ms > least_ms).sum())
            peers_count = len(peers_ms) - int(np.searchsorted(peers_ms, least_ms, side="right"))
            if peers_count == 0 and count >= thresholds.REPEATS:
                found.append(row)
                continue
            chance = chance_of_at_least(count, count + peers_count, 1 / (len(rows[~suspect]) + 1))
            if chance * len(rows) < thresholds.STRAGGLER_CHANCE:
                found.append(row)
    return np.array(found, dtype=np.int64)


def take_turns_at_waiting(team: Team, queue_fill: Grid) -> bool:
    """Loaders that are all too slow do: while one rank waits, the others prefetch."""
    queued = all(d.facts.uses_worker_processes or d.batches is not None for d in team.devices[:1])
    if not queued or INPUT not in team.own or len(team.cluster.stage_rows) > 1:
        return False
    lag_ms = team.part_excess_ms[INPUT].clip(0).sum(axis=1)
    waits_alone = lag_ms >= thresholds.TURN_SHARE * team.span_ms.sum()
    if not waits_alone.any():
        return False
    # A straggler's peers fill their queues. In sink mode the host's stays low all the same.
    runs_low = (queue_fill < 0.5).mean(axis=1) > thresholds.MOSTLY
    runs_low &= not team.devices[0].facts.sink_mode
    # If half of the ranks are never short, those that are may be one slow host's.
    return bool((waits_alone | runs_low | _waits_beside_the_latest(team)).mean() > 0.5)


def with_shared_input(team: Team) -> Team:
    """As if every device had waited as long for data as the one that waited longest."""
    own = dict(team.own)
    own[INPUT] = np.broadcast_to(team.own[INPUT].max(axis=0), team.own[INPUT].shape)
    if COMMUNICATION in own:
        own[COMMUNICATION] = (own[COMMUNICATION] - (own[INPUT] - team.own[INPUT])).clip(0)
    return replace(team, own=own)


def _waits_beside_the_latest(team: Team) -> Flags:
    wait_ms = team.running(INPUT)[:, 1:]
    longest_ms = wait_ms.max(axis=0)
    margin_ms = thresholds.STRAGGLER_OF_STEP * team.step_ms
    beside = wait_ms > np.maximum(thresholds.BESIDE_OF_LONGEST * longest_ms, margin_ms)
    # What all wait for is an epoch's start or a slow hand-over, and says nothing of their supply.
    uneven = wait_ms.min(axis=0) < thresholds.BESIDE_OF_LONGEST * longest_ms
    stall_ms = longest_ms * (uneven & (longest_ms > margin_ms))
    return np.asarray(beside @ stall_ms > thresholds.BESIDE_STALLS * stall_ms.sum())
