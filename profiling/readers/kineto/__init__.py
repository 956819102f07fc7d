"""PyTorch profiler traces: Chrome trace JSON as Kineto and torch_npu write it."""

from dataclasses import replace

from ...model import Device
from ..contract import Part, Reading, ReadOptions
from ..tree import File
from .blocks import EventBlocks
from .collect import TimelineCollector
from .header import whole_number
from .parts import find_parts
from .stream import Stream
from .tables import build_device

__all__ = ["FORMAT", "VERSION", "find_parts", "read_part", "read_trace"]

FORMAT = "PyTorch trace"
VERSION = 3


def read_part(part: Part, options: ReadOptions) -> Reading:
    notices: list[str] = []
    device = read_trace(part.files[0], options, notices)
    rank = device.facts.rank
    if rank is None:
        rank = whole_number(part.hints.get("rank"))
    device_id = (part.device_id or 0) if rank is None else rank
    device = replace(device, id=device_id, facts=replace(device.facts, rank=rank))
    return Reading((device,), tuple(notices))


def read_trace(file: File, options: ReadOptions, notices: list[str]) -> Device:
    """One trace file as a device with id 0. Raises ProfileError if it yields no step."""
    collector = TimelineCollector(options.fetch_label)
    with file.path.open("rb") as raw:
        stream = Stream(raw, file)
        blocks = EventBlocks(stream)
        for events in blocks:
            collector.add(events)
            if options.on_progress is not None:
                options.on_progress(stream.share_read)
    blocks.dropped += collector.untimed_events
    notices += blocks.notices
    header = blocks.header
    device = build_device(
        collector.timeline(cut=blocks.cut),
        file.label,
        notices,
        fetch_label=options.fetch_label,
        base_ns=header.base_ns,
    )
    facts = replace(device.facts, rank=header.rank, world_size=header.world_size, host=header.host)
    return replace(device, facts=facts)
