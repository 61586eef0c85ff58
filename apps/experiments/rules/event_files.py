"""Parse the scalars of TensorBoard's event files.

Such a file is a series of TFRecords: a length, its checksum, an Event in protobuf, and its checksum. The libraries'
own readers want a local file, and these bytes come a range at a time from a Runner.
"""

import contextlib
import struct
from typing import Any

import google_crc32c
from google.protobuf.message import DecodeError
from tensorboardX.proto import event_pb2, types_pb2

from apps.experiments.rules.points import MAX_STEP, Parsed

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
# How a tensor holds one number of each type: the field, or else the format of its raw bytes.
_NUMBERS = {
    types_pb2.DT_FLOAT: ("float_val", "<f"),
    types_pb2.DT_DOUBLE: ("double_val", "<d"),
    types_pb2.DT_INT32: ("int_val", "<i"),
    types_pb2.DT_INT64: ("int64_val", "<q"),
}


class Damaged(Exception):
    """A record's length is wrong, so no later record can be found."""


def parse(content: bytes, available: int, max_record: int) -> Parsed:
    """`available` is how much the file holds from here on. A record longer than `max_record` is passed over unread."""
    parsed = Parsed()
    while parsed.used + _HEADER.size <= len(content):
        length, checksum = _HEADER.unpack_from(content, parsed.used)
        if checksum != _checksum(content[parsed.used : parsed.used + 8]):
            if parsed.used:
                break  # the next read starts here, once the points before it are stored
            raise Damaged
        start = parsed.used + _HEADER.size
        end = start + length + _FOOTER.size
        if end > (available if length > max_record else len(content)):
            break
        if length <= max_record:
            record = content[start : start + length]
            is_intact = _FOOTER.unpack_from(content, start + length)[0] == _checksum(record)
            parsed.skipped += not (is_intact and _add_event(parsed, record))
        parsed.used = end
    return parsed


def made_at(head: bytes) -> float | None:
    """When the file was made, by its writer's clock, from its first record. None if that is not there yet."""
    with contextlib.suppress(struct.error, DecodeError):
        length = _HEADER.unpack_from(head)[0]
        if len(record := head[_HEADER.size :][:length]) == length:
            return float(event_pb2.Event.FromString(record).wall_time)
    return None


def _add_event(parsed: Parsed, record: bytes) -> bool:
    try:
        event = event_pb2.Event.FromString(record)
    except DecodeError:
        return False
    if abs(event.step) > MAX_STEP:
        return False
    for value in event.summary.value:
        if (number := _scalar(value)) is not None:
            parsed.add(value.tag, event.step, number)
    return True


def _scalar(value: Any) -> float | None:
    """PyTorch writes a simple value, and TensorFlow 2 a tensor with no dimensions."""
    kind, tensor = value.WhichOneof("value"), value.tensor
    if kind == "simple_value":
        return _as_written(value.simple_value)
    if kind != "tensor" or tensor.tensor_shape.dim or tensor.dtype not in _NUMBERS:
        return None
    if value.metadata.plugin_data.plugin_name not in ("", "scalars"):
        return None
    field, layout = _NUMBERS[tensor.dtype]
    is_raw = len(tensor.tensor_content) == struct.calcsize(layout)
    for number in struct.unpack(layout, tensor.tensor_content) if is_raw else getattr(tensor, field):
        return _as_written(number) if tensor.dtype == types_pb2.DT_FLOAT else float(number)
    return None


def _as_written(single: float) -> float:
    """A 32-bit float with the seven digits that it has, so that 0.41 does not become 0.4099999964237213."""
    return float(f"{single:.7g}")


def _checksum(content: bytes) -> int:
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
