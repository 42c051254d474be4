"""Statistics, reports, sampling and scopes for a program that `nodalloc run` has started.

>>> with nodalloc.scope("load") as load:
...     rows = read_everything()
>>> load.live_bytes
>>> nodalloc.write_report("heap.html")
"""

from __future__ import annotations

import ctypes
import dataclasses
import os
import pathlib

from . import _library
from ._library import NotPreloadedError
from ._scope import Scope, scope

__all__ = [
    "NotPreloadedError",
    "Scope",
    "Stats",
    "is_preloaded",
    "is_sampling",
    "report",
    "scope",
    "start_sampling",
    "stats",
    "stop_sampling",
    "trim",
    "write_report",
]


@dataclasses.dataclass(frozen=True)
class Stats:
    """The heap's figures, in bytes, in the order of `nodalloc_stats` in nodalloc.h."""

    in_use: int
    """Live blocks, after rounding."""
    peak_in_use: int
    resident: int
    """Memory that may have pages."""
    reserved: int
    """Address space taken from the system."""
    cached: int
    """Free memory that is resident."""
    metadata: int
    charged: int
    """What the limits are compared with."""
    limit: int | None
    soft_limit: int | None
    pressure: bool
    """Whether the heap is over its soft limit."""


def is_preloaded() -> bool:
    """Whether this process runs on nodalloc. If not, most calls raise `NotPreloadedError`."""
    return _library.find() is not None


def stats(node: int | None = None) -> Stats:
    """The figures of the whole heap, or of one NUMA node."""
    figures = (ctypes.c_size_t * len(dataclasses.fields(Stats)))()
    number = _library.ALL_NODES if node is None else node
    is_possible = node is None or 0 <= node < 1 << 16
    get_stats = _library.require().nodalloc_get_stats
    if not is_possible or get_stats(number, figures, ctypes.sizeof(figures)) != 0:
        raise ValueError(f"the heap has no node {node}")
    raw = Stats(*figures)
    return dataclasses.replace(
        raw, limit=raw.limit or None, soft_limit=raw.soft_limit or None, pressure=bool(raw.pressure)
    )


def _render(format: bytes) -> bytes:
    received: list[bytes] = []
    receive = _library.Receiver(lambda _, start, n: received.append(ctypes.string_at(start, n)))
    result = _library.require().nodalloc_report(format, receive, None)
    if not received:
        # ctypes prints a callback's exception and goes on.
        raise MemoryError("no room for a copy of the report")
    if result != 0:
        raise ValueError(received[0].decode())
    return received[0]


def report(format: str = "txt") -> str:
    """A report as "txt", "json" or "html". For pprof's binary files, use `write_report`."""
    try:
        return _render(format.encode()).decode()
    except UnicodeDecodeError:
        raise ValueError(f"{format} is not text; use write_report") from None


def write_report(path: str | os.PathLike[str]) -> None:
    """Writes a report. The extension picks the format: .txt, .json, .pb.gz or .html."""
    pathlib.Path(path).write_bytes(_render(os.fsencode(path)))


def start_sampling(interval: int | None = None) -> None:
    """Samples a stack once in about `interval` bytes: by default as before, at first 2 MiB.

    Older blocks are not in the profile.
    """
    if interval is not None and not 0 < interval < 1 << 63:
        raise ValueError(f"the interval must be a positive number of bytes, not {interval}")
    _library.require().nodalloc_start_sampling(interval or 0)


def stop_sampling() -> None:
    """Stops sampling. Sampled blocks stay in the profile until they are freed."""
    _library.require().nodalloc_stop_sampling()


def is_sampling() -> bool:
    """Whether stacks are being sampled."""
    return bool(_library.require().nodalloc_is_sampling())


def trim() -> int:
    """Gives free memory back to the kernel, and returns how many bytes."""
    return int(_library.require().nodalloc_trim())
