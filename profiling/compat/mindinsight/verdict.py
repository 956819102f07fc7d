"""MindInsight's own verdict, which counts empty queues. Its two generations disagree."""

_MOSTLY_EMPTY = {1: 0.7, 2: 0.3}
_SENDER_STAGE = {1: "device_queue_op", 2: "device_queue_warning"}


def stage_statuses(
    generation: int, empty_batches: int, batches: int, empty_fetches: int | None
) -> dict[str, str]:
    """Each stage as "normal" or "warning". `empty_fetches` is None without a get-next trace."""
    starved = empty_batches > _MOSTLY_EMPTY[generation] * batches
    if empty_fetches is not None:
        stages = ["data_process", _SENDER_STAGE[generation], "data_transmission", "get_next"]
    elif generation == 1:
        stages = ["data_process", "fpbp"]
    else:
        stages = ["data_process", _SENDER_STAGE[generation], "fpbp"]
    if generation == 1:
        warned = _first_warnings(starved, batches, empty_fetches)
    else:
        warned = _second_warnings(starved, empty_fetches)
    return {stage: "warning" if stage in warned else "normal" for stage in stages}


def _first_warnings(starved: bool, batches: int, empty_fetches: int | None) -> set[str]:
    # One empty fetch is forgiven: on a GPU the first step always finds the queue empty.
    if empty_fetches is not None and empty_fetches <= 1:
        return set()
    if starved:
        return {"data_process"}
    return {"data_transmission", "device_queue_op"} if empty_fetches and batches else set()


def _second_warnings(starved: bool, empty_fetches: int | None) -> set[str]:
    if starved:
        return {"data_process"}
    # This "warning" is the healthy outcome.
    return {"data_transmission" if empty_fetches else "device_queue_warning"}
