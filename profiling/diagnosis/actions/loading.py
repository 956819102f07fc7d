"""What to change where the loop waits for data."""

from typing import TYPE_CHECKING

from ...analysis.operators import inputs_by_id
from ...analysis.workers import usable_cores, worker_time
from ...errors import ProfileError
from ...model import column
from .. import replay, thresholds
from . import low_ends
from .action import Action
from .code import cheaper_code

if TYPE_CHECKING:
    from ..findings import Finding

# The same work on the same sample in every epoch.
_REPEATED_WORK = ("reading", "decoding", "tokenising", "fixed_transform")
_WORTH_SAVING_SHARE = 0.3  # of the loading
# A JPEG decodes at 5 to 15 ns a pixel, and is stored a little larger than its crop.
_DECODE_MS_PER_PIXEL, _STORED_OVER_CROPPED = 10e-6, 1.7
_LEAST_DECODE_MS = 0.3
_FAR_LARGER = 3


def for_loading(finding: "Finding") -> list[Action]:
    settings, limit = finding.loader_settings, finding.limit
    if finding.loads_out_of_sight:
        return [_change(finding, {"num_workers": None})]
    if finding.abandons_passes:
        return [_iterator_once(finding)]
    if limit is not None and limit.kind == "hand_over":
        return [*_without_workers(finding), Action(kind="smaller_batches")]
    if finding.pattern == "epoch_start" or (finding.is_restart and settings.get("workers") != 0):
        return _for_epoch_starts(finding)

    less_work = _less_work(finding)
    if limit is not None and limit.because == "lock":
        return [Action(kind="load_in_process", target=settings.get("name")), *less_work]
    if limit is not None and limit.kind == "shards":
        return [Action(kind="more_shards"), *less_work]
    if limit is not None and limit.kind == "cores" and limit.because != "compute_threads":
        return _for_short_cores(finding, less_work)

    # Workers that queue for cores are not waiting for a cold file cache.
    if finding.pattern == "cold_start" and (limit is None or limit.kind != "cores"):
        return [Action(kind="local_copy")]
    return _with_things_to_check(finding, _for_a_slow_loader(finding, less_work))


def _for_a_slow_loader(finding: "Finding", less_work: list[Action]) -> list[Action]:
    """At least one action."""
    supply = _more_supply(finding)
    # A setting is the smaller change, so it comes first unless it might not gain.
    is_sure = all(action.low is None or action.low >= 1 or action.upper_bound for action in supply)
    cures = [*supply, *less_work] if is_sure else [*less_work[:1], *supply, *less_work[1:]]
    is_colliding = finding.limit is not None and finding.limit.because == "compute_threads"
    # A predicted gain that is too small to be offered must not hide the measured collision.
    offered = [a for a in supply if (a.speedup or 0) >= thresholds.GAIN_THAT_MATTERS]
    if is_colliding and not any("compute_threads" in action.settings for action in offered):
        cures = [*cures[:1], _fewer_threads(finding), *cures[1:]]

    leading = []
    if finding.loader_settings.get("dispatches") and len(finding.run.devices) > 1:
        leading.append(Action(kind="dispatch_batches"))
    if not less_work and all(action.kind != "loader_settings" for action in supply):
        leading.append(Action(kind="cheaper_stage"))
    return [*leading, *cures]


def _with_things_to_check(finding: "Finding", cures: list[Action]) -> list[Action]:
    """They follow the best cure, unless the reason for a change in the wait is unknown."""
    best, *others = cures
    if finding.holds_up_others and finding.devices and _peers_load_too(finding):
        others = [Action(kind="check_device"), *others]
    if finding.pattern == "drift":
        return [Action(kind="find_growth"), best, *others]
    if finding.pattern not in ("shift", "steady") or finding.from_step is None:
        return [best, *others]
    if finding.limit is None:
        return [Action(kind="find_change"), best, *others]
    return [best, Action(kind="find_change"), *others]


def _change(finding: "Finding", settings: dict[str, int | None]) -> Action:
    name = finding.loader_settings.get("name")
    return Action(kind="loader_settings", target=name, settings=settings)


def _fewer_threads(finding: "Finding") -> Action:
    """Without a gain, where the replay cannot tell how much the model would miss its threads."""
    cores = usable_cores(finding.device.facts) or 1
    threads = max(int(cores - finding.loader_settings.get("workers", 1)), 1)
    return _change(finding, {"compute_threads": threads})


def _without_workers(finding: "Finding") -> list[Action]:
    """Then nothing is handed over, which pays where that costs more than the loading."""
    settings = finding.loader_settings
    if settings.get("kind") != "DataLoader" or not settings.get("workers"):
        return []
    try:
        gain = replay.predict(*finding.replayed, workers=0, loader=finding.loader)
    except ProfileError:
        return []
    action = _change(finding, {"num_workers": 0})
    return [action.gaining(gain, gain, gain)] if gain.low > 1 else []


def _iterator_once(finding: "Finding") -> Action:
    settings, share = finding.loader_settings, finding.running_share
    start_ms = (finding.mean_of("loader_start_ms") or 0) * len(finding.steps)
    starting = share * min(start_ms / finding.lost_ms, 1)
    # Workers that keep running also have the next batch ready, as far as they keep up.
    likely = (starting + share) / 2 if settings.get("workers") else starting
    action = Action(kind="iterator_once")
    if "pass_line" in settings:
        action = action.at_line(settings["pass_file"], int(settings["pass_line"]))
    return action.saving(low_ends.NEW_ITERATORS * starting, likely, share, finding.upper_bound)


def _for_epoch_starts(finding: "Finding") -> list[Action]:
    settings = finding.loader_settings
    # An iterable's workers would keep their old copy of it, and so repeat the first epoch's order.
    can_keep = not settings.get("persistent_workers") and not settings.get("iterable")
    if settings.get("workers") == 0 or not can_keep:
        supply = _more_supply(finding) if finding.gain is not None else []
        rarer = [Action(kind="rarer_evaluation")] if finding.activity == "evaluation" else []
        return [Action(kind="cheaper_epoch_start"), *supply, *rarer]
    changes: dict[str, int | None] = {"persistent_workers": True}
    cores = usable_cores(finding.device.facts)
    if cores is not None and settings.get("workers", 0) > cores:
        time = worker_time(finding.device, finding.loader)
        if time is not None and time.running > time.blocked:
            changes["num_workers"] = max(int(cores), 1)
    keep = _change(finding, changes)
    name = "evaluation_start_ms" if finding.activity == "evaluation" else "loader_start_ms"
    if (start_ms := finding.device_steps.known(name)) is not None:
        # A pass's first batch still has to be made while the loop waits.
        share = finding.running_share
        starting = share * min(float(start_ms[1:].sum()) / finding.lost_ms, 1)
        low = low_ends.WORKER_STARTS * starting
        keep = keep.saving(low, (starting + share) / 2, share, finding.upper_bound)
    return [keep, *_halved_code(finding)]


def _for_short_cores(finding: "Finding", less_work: list[Action]) -> list[Action]:
    assert finding.limit is not None
    settings, facts, because = finding.loader_settings, finding.device.facts, finding.limit.because
    changes: dict[str, int | None] = {}
    if because == "threads":
        changes = (
            {"opencv_threads": 0} if (facts.opencv_threads or 0) > 1 else {"worker_threads": 1}
        )
    cores = usable_cores(facts)
    if (
        cores is not None
        and settings.get("workers", 0) >= 2 * cores
        and not settings.get("iterable")
    ):
        changes["num_workers"] = max(int(cores), 1)
    fewer = [_change(finding, changes)] if changes else []
    more_cores = Action(kind="more_cores")
    if because in ("affinity", "quota", "neighbours"):
        return [more_cores, *less_work, *fewer]
    # Fewer workers or threads only end the crowding, and the work remains.
    return [*less_work[:1], *fewer, more_cores, *less_work[1:]]


def _more_supply(finding: "Finding") -> list[Action]:
    """More workers or a deeper queue, if the replay gains from it or cannot tell."""
    judgement, settings = finding.judgement, finding.loader_settings
    if settings.get("kind", finding.device.facts.loader_kind) == "function":
        return []
    if settings.get("iterable") and not settings.get("shards") and settings.get("workers") != 0:
        return [Action(kind="split_dataset")]
    first = None if judgement is None else judgement.first
    if first is None and judgement is not None and judgement.workers.effect == "useless":
        if judgement.prefetch.effect == "useless":
            return []
        first = "prefetch"
    is_lone = finding.pattern in ("spikes", "rotating") and finding.activity == "training"
    deepens = first == "prefetch" or (first is None and is_lone and settings.get("workers") != 0)
    gain = finding.gain
    if gain is None or _is_stage_without_workers(finding):
        if first is None and finding.limit is not None:  # the replay knew enough, and found none
            return []
        return [_change(finding, {"prefetch_factor" if deepens else "num_workers": None})]
    changes: dict[str, int | None] = {}
    if deepens:
        changes["prefetch_factor"] = gain.prefetch
    elif gain.workers != gain.current.workers:
        changes["num_workers"] = gain.workers
    if gain.compute_threads is not None:
        changes["compute_threads"] = gain.compute_threads
    if settings.get("workers") == 0 and _would_restart_often(finding):
        changes["persistent_workers"] = True
    return [_change(finding, changes).gaining(gain, gain, gain)]


def _would_restart_often(finding: "Finding") -> bool:
    """New workers would start again with every pass."""
    settings = finding.loader_settings
    is_indexed = settings.get("kind") == "DataLoader" and settings.get("iterable") is False
    return is_indexed and settings.get("passes", 0) > 1


def _less_work(finding: "Finding") -> list[Action]:
    """Ways to make a batch cheaper, by their gain."""
    actions = [*_resize_offline(finding), *_cache(finding)]
    actions.sort(key=lambda action: -(action.speedup or 0))
    is_blocked = finding.limit is not None and finding.limit.kind == "storage"
    # A blocked loader may as well wait for a simulator or a lock, which no copy cures.
    copy = [Action(kind="local_copy")] if is_blocked else []
    reads = any(stage.kind in ("reading", "decoding") for stage in finding.stages[:1])
    actions += [*copy, *_halved_code(finding)] if reads else [*_halved_code(finding), *copy]
    if finding.loader_settings.get("kind", finding.device.facts.loader_kind) != "function":
        return actions
    # A thread overlaps a wait with training, but not Python's work.
    in_background = Action(kind="load_in_background")
    return [in_background, *actions] if is_blocked else [*actions, in_background]


def _halved_code(finding: "Finding") -> list[Action]:
    if (code := cheaper_code(finding)) is None:
        return []
    action, share = code
    return [_with_less_load(finding, action, share / 2, share / 2, share)]


def _resize_offline(finding: "Finding") -> list[Action]:
    """For pictures that take far longer to decode than ones of the batch's size would."""
    decoding = [stage for stage in finding.stages if stage.kind == "decoding"]
    pixels = finding.loader_settings.get("picture_pixels")
    share = sum(stage.share for stage in decoding)
    if pixels is None or share < _WORTH_SAVING_SHARE:
        return []
    decode_ms = sum(stage.ms_per_sample or 0 for stage in decoding)
    needed_ms = max(pixels * _STORED_OVER_CROPPED * _DECODE_MS_PER_PIXEL, _LEAST_DECODE_MS)
    if decode_ms < _FAR_LARGER * needed_ms:
        return []
    saved = 1 - needed_ms / decode_ms
    resizing = sum(stage.share for stage in finding.stages if "resize" in stage.name.lower())
    return [
        _with_less_load(
            finding,
            Action(kind="resize_offline", target=decoding[0].name),
            low_ends.SMALLER_PICTURES * (share + resizing / 2) * saved,
            (share + resizing / 2) * saved,
            1 - needed_ms / decode_ms * share,  # any later stage may work on all the pixels
        )
    ]


def _cache(finding: "Finding") -> list[Action]:
    """For work that the job was seen to do again, in another pass over the same data."""
    settings = finding.loader_settings
    repeated = [stage for stage in finding.stages if stage.kind in _REPEATED_WORK]
    share = sum(stage.share for stage in repeated)
    if settings.get("passes", 0) < 2 or settings.get("iterable") or share < _WORTH_SAVING_SHARE:
        return []
    # A transform that comes before the first random one can be cached too.
    fixed = sum(
        stage.share
        for stage in finding.stages
        if stage.kind == "transform" and "rand" not in stage.name.lower()
    )
    action = Action(kind="cache_data", target=repeated[0].name)
    return [_with_less_load(finding, action, low_ends.CACHED_SAMPLES * share, share, share + fixed)]


def _with_less_load(finding: "Finding", action: Action, *saved_shares: float) -> Action:
    """With its gain, from the least, likely and largest share of the loading that it saves."""
    if finding.judgement is None:
        return action
    run, device = finding.replayed
    try:
        gains = [replay.predict_load(run, device, 1 - s, finding.loader) for s in saved_shares]
    except ProfileError:
        return action
    return action.gaining(*gains)


def _is_stage_without_workers(finding: "Finding") -> bool:
    """A timed source has no setting to raise, so a gain for one would promise too much."""
    operators = finding.device.operators
    if finding.operator is None or operators is None or "own_ms" not in operators:
        return False
    is_source = not inputs_by_id(operators)[finding.operator]
    return is_source and finding.device.facts.loader_kind == "tf.data"


def _peers_load_too(finding: "Finding") -> bool:
    """A rank without a loader of its own does not wait, which proves nothing."""
    peers = (device for device in finding.run.devices if device.id not in finding.devices)
    return any(column(peer.iterations, "wait_ms") is not None for peer in peers)
