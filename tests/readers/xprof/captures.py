"""Writes small XProf captures. Times are given in milliseconds."""

import gzip
import json
import struct

HOST = "/host:CPU"
FOLDER = "plugins/profile/2025_01_01_00_00_00"


def varint(value):
    value, encoded = value % 2**64, b""
    while value > 127:
        encoded, value = encoded + bytes([value & 127 | 128]), value >> 7
    return encoded + bytes([value])


def field(number, value):
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value) if value else b""
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def event(name, start_ms, length_ms, **stats):
    return name, start_ms, length_ms, stats


def plane(name, lines, **own_stats):
    """`lines` maps a line's name, with anything after a "|" to tell it apart, to its events."""
    kinds, stat_ids = {}, {}

    def stat(key, value):
        head = field(1, stat_ids.setdefault(key, len(stat_ids) + 1))
        if isinstance(value, str):
            return head + field(7, stat_ids.setdefault(value, len(stat_ids) + 1))
        return head + (field(2, value) if isinstance(value, float) else b"\x20" + varint(value))

    body = field(2, name)
    for title, events in lines.items():
        line = field(2, title.partition("|")[0]) + field(3, 1000)
        for kind, start_ms, length_ms, stats in sorted(events, key=lambda e: (e[1], -e[2])):
            message = field(1, kinds.setdefault(kind, len(kinds)))
            message += field(2, round(start_ms * 1e9)) + field(3, round(length_ms * 1e9))
            line += field(4, message + b"".join(field(4, stat(*pair)) for pair in stats.items()))
        body += field(3, line)
    stats = b"".join(field(6, stat(*pair)) for pair in own_stats.items())
    for number, ids in ((4, kinds), (5, stat_ids)):
        for text, key in ids.items():
            body += field(number, field(1, key) + field(2, field(1, key) + field(2, text)))
    return field(1, body + stats)


def write_capture(root, planes, host="node0", folder=FOLDER):
    path = root / folder / f"{host}.xplane.pb"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(plane(name, lines) for name, lines in planes.items()))
    return path


def write_json_copy(root, planes, host="node0"):
    events = []
    for pid, (name, lines) in enumerate(planes.items()):
        events.append({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}})
        for tid, (title, own) in enumerate(lines.items()):
            place = {"pid": pid, "tid": tid}
            events.append({"ph": "M", **place, "name": "thread_name", "args": {"name": title}})
            for kind, start_ms, length_ms, stats in sorted(own, key=lambda e: (e[1], -e[2])):
                times = {"ts": 1000 * start_ms, "dur": 1000 * length_ms}
                arguments = {key: str(value) for key, value in stats.items()}
                events.append({"ph": "X", **place, **times, "name": kind, "args": arguments})
    path = root / FOLDER / f"{host}.trace.json.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps({"traceEvents": [*events, {}]}).encode()))
    return path


def jax_loop(fetch, marks=True, count=4):
    """Steps of 100 ms: `fetch(start)` gives the first 40, and the mark covers only the rest."""
    loop, xla = [], []
    for step in range(count):
        at = 100 * step
        loop += [*fetch(at), *[event("PjitFunction(train_step)", at + 40, 60)] * 2]
        loop += [event("train", at + 40, 60, step_num=step, _r=1)] * marks
        ids = {"hlo_module": "jit_train_step", "run_id": step - 2}
        xla.append(event("dot.1", at + 40, 50, hlo_op="dot.1", **ids))
        xla.append(event("psum.7", at + 90, 10, hlo_op="psum.7", **ids))
    return {HOST: {"python": loop, "tf_XLAPjRtCpuClient": xla}}
