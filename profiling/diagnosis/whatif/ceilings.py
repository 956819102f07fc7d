"""What may take over once the loader is faster: another operator, the CPU, the host, a peer."""

import math
from dataclasses import dataclass

import numpy as np

from ...analysis.operators import depths, inputs_by_id
from ...analysis.steps import Steps, main_steps
from ...model import Device, Floats, column
from ...quantities import counted, number, whole_percent
from .current import Setup, operator_value
from .peers import Team

# Of one core, per worker: from here an operator's time is taken to be CPU work.
_CPU_BOUND_SHARE = 0.5
_NO_ROOM_HOST_SHARE = 0.8
_HOST_BOUND_IDLE_SHARE = 0.05
_FULL_SHARE = 0.9
_FEWEST_SAMPLES = 10
# How much of a sampling interval has passed when the first sample is taken, as a rule.
_FIRST_SAMPLE = 0.3

Three = tuple[float, float, float]  # for the low end, the estimate and the high end


@dataclass(frozen=True, kw_only=True)
class Ceiling:
    """A limit on the gain, and the sentence that explains it."""

    warning: str
    most_supply: Three = (math.inf, math.inf, math.inf)  # times today's batches per second
    most_workers: Three = (math.inf, math.inf, math.inf)  # that get a core each
    kept_saving: Three = (1.0, 1.0, 1.0)  # share of the time that the replay saves


def ceilings(device: Device, setup: Setup, team: Team, workers: int) -> list[Ceiling]:
    """Those that bear on going from the current workers to `workers`."""
    found = [_host_work(device, team), _unseen_peers(team)]
    if workers > (setup.workers or 0):
        found += [_cpu_room(device, setup, workers), *_hidden_stages(device, setup, workers)]
    return [ceiling for ceiling in found if ceiling is not None]


def _host_work(device: Device, team: Team) -> Ceiling | None:
    """An accelerator that also idles outside the wait is paced by the host, where workers run."""
    steps = main_steps(device)
    if steps is None or "compute_ms" not in steps.table:
        return None
    window = Steps(steps.model, steps.table.iloc[team.observed[0].rows])
    idle_ms = window.parts.get("idle")
    idle_share = 0.0 if idle_ms is None else float(idle_ms.sum()) / window.wall_ms
    if idle_share < _HOST_BOUND_IDLE_SHARE:
        return None
    return Ceiling(
        warning=f"The accelerator also idles {whole_percent(idle_share)} of the time outside the "
        "wait, so host work may take over, and workers compete with it. The low end keeps half "
        "of the saved time.",
        kept_saving=(0.5, 0.75, 1.0),
    )


def _unseen_peers(team: Team) -> Ceiling | None:
    if not team.unseen_peers:
        return None
    return Ceiling(
        warning="The profile does not show every other rank's own work, and a slower one would "
        "take over. The low end keeps half of the saved time.",
        kept_saving=(0.5, 1.0, 1.0),
    )


def _cpu_room(device: Device, setup: Setup, workers: int) -> Ceiling | None:
    cores, host_share = setup.cores, device.facts.host_cpu_share
    used_cores = operator_value(device, setup.operator, "cpu_cores")
    if cores and used_cores and used_cores >= _CPU_BOUND_SHARE * (setup.workers or 1):
        free_cores = max(
            0.0, cores - used_cores if host_share is None else cores * (1 - host_share)
        )
        most = 1 + free_cores / used_cores
        if most < workers / (setup.workers or 1):
            return Ceiling(
                warning=f"Operator {setup.operator} is CPU-bound and the CPU has no room: it uses "
                f"{number(used_cores)} cores, and {number(free_cores)} of {cores} are free.",
                most_supply=(1 + (most - 1) / 2, most, max(most, cores / used_cores)),
            )
    if cores and workers > cores:
        # Workers that mostly wait for storage need no core each, but only CPU use can show that.
        fitting = max(cores, setup.workers or 0) if used_cores is None else math.inf
        return Ceiling(
            warning=f"This rank has {counted(cores, 'core')} for {workers} workers. More workers "
            "than cores help only if loading mostly waits for storage.",
            most_workers=(fitting, math.inf, math.inf),
        )
    if host_share is not None and host_share >= _NO_ROOM_HOST_SHARE:
        return Ceiling(
            warning=f"The host's CPU was {whole_percent(host_share)} busy, which leaves little "
            "room for more workers.",
            kept_saving=(0.75, 1.0, 1.0),
        )
    return None


def _hidden_stages(device: Device, setup: Setup, workers: int) -> list[Ceiling]:
    """The slowest operator hides the pace of all the others."""
    if device.operators is None or setup.operator is None:
        return []
    wanted = workers / (setup.workers or 1)
    inputs = inputs_by_id(device.operators)
    paces = {source: _upstream_pace(device, setup, source) for source in inputs[setup.operator]}
    found = [
        Ceiling(
            warning=f"Operator {source}'s queue filled slowly, so what feeds operator "
            f"{setup.operator} may take over at about {number(pace[1])}× today's pace.",
            most_supply=pace,
        )
        for source, pace in paces.items()
        if pace is not None and pace[0] < wanted
    ]
    for other in inputs.keys() - {setup.operator}:
        cores, count = (operator_value(device, other, name) for name in ("cpu_cores", "workers"))
        if cores and count and (most := max(1.0, count / cores)) < wanted:
            found.append(
                Ceiling(
                    warning=f"Operator {other}'s workers are already "
                    f"{whole_percent(1 / most)} busy, so it takes over.",
                    most_supply=(most, most, most),
                )
            )
    # Starved operators downstream show nothing. The last one only gathers rows into batches.
    depth = depths(device.operators)
    queued = [op for op in inputs if operator_value(device, op, "queue_use") is not None]
    downstream = sum(depth[other] < depth[setup.operator] for other in queued)
    if downstream > 1 or None in paces.values():
        found.append(
            Ceiling(
                warning=f"Operator {setup.operator} hides how fast the others are, and one of "
                "them may take over. The low end keeps half of the saved time.",
                kept_saving=(0.5, 1.0, 1.0),
            )
        )
    return found


def _upstream_pace(device: Device, setup: Setup, source: int) -> Three | None:
    """How many times faster than the bottleneck its input could run, if the profile shows it.

    The queue between them fills at the difference of their speeds when the job starts, and
    drains at the bottleneck's speed when the data ends.
    """
    levels = _levels_from_start(device, source)
    capacity = operator_value(device, source, "queue_capacity")
    if levels is None or not capacity or len(levels) < _FEWEST_SAMPLES:
        return None
    full = np.flatnonzero(levels >= _FULL_SHARE * capacity)
    if len(full) < len(levels) / 4 or full[-1] == len(levels) - 1:
        return None
    # Each worker has a queue of its own, unsampled, which fills first and drains last.
    rows = capacity * (1 + (setup.workers or 1))
    drain, drain_error = _drain_samples(levels[full[-1] :], capacity, rows)
    filled_at = int(full[0])
    if filled_at == 0:
        return 1 + (drain - drain_error), math.inf, math.inf
    # Carries the last level before "full" on at the mean speed so far.
    seen = levels[filled_at - 1]
    fill = filled_at - 1 + _FIRST_SAMPLE
    fill += min(1.0, fill * (capacity - seen) / (rows - capacity + seen)) if seen else 0.7
    return (
        1 + (drain - drain_error) / (fill + 0.5),
        1 + drain / fill,
        1 + (drain + drain_error) / max(fill - 0.5, 0.1),
    )


def _drain_samples(levels: Floats, capacity: float, rows: float) -> tuple[float, float]:
    """The time to use up `rows`, in samples, and its error. `levels` start at the last full one."""
    falling = levels[(levels > 0) & (levels < capacity)]
    if len(falling) >= 2 and falling[0] > falling[-1]:
        drain = rows * (len(falling) - 1) / float(falling[0] - falling[-1])
        return drain, 0.2 * drain
    return len(levels) - 1.0, 0.75


def _levels_from_start(device: Device, operator: int) -> Floats | None:
    operators, batches = device.operators, device.batches
    first_batch = column(None if batches is None else batches[:1], "batch")
    if operators is None or "queue_levels" not in operators or first_batch is None:
        return None
    levels = operators["queue_levels"][operators["id"] == operator].iloc[0]
    return np.asarray(levels, dtype=np.float64) if first_batch[0] <= 1 else None
