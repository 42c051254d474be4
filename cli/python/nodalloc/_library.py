"""The functions of nodalloc.h, found in the running process."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_char_p, c_int, c_size_t, c_void_p

ALL_NODES = -1

NOT_PRELOADED = (
    "nodalloc is not this process's allocator. It has to be loaded first, so start the program "
    "with `nodalloc run -- python ...`"
)

Receiver = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)

# The result of each function, then its parameters.
_SIGNATURES = {
    "nodalloc_get_stats": (c_int, [c_int, c_void_p, c_size_t]),
    "nodalloc_report": (c_int, [c_char_p, Receiver, c_void_p]),
    "nodalloc_start_sampling": (None, [c_size_t]),
    "nodalloc_stop_sampling": (None, []),
    "nodalloc_is_sampling": (c_int, []),
    "nodalloc_trim": (c_size_t, []),
    "nodalloc_scope_new": (c_void_p, [c_char_p]),
    "nodalloc_scope_free": (None, [c_void_p]),
    "nodalloc_scope_enter": (c_void_p, [c_void_p]),
    "nodalloc_scope_leave": (c_int, [c_void_p]),
    "nodalloc_scope_live_bytes": (c_size_t, [c_void_p]),
    "nodalloc_scope_peak_bytes": (c_size_t, [c_void_p]),
}


class NotPreloadedError(RuntimeError):
    """The process does not run on nodalloc."""


@functools.cache
def find() -> ctypes.CDLL | None:
    """The library, if it is loaded. Loading it now would replace nothing."""
    process = ctypes.CDLL(None)
    for name, (result, parameters) in _SIGNATURES.items():
        function = getattr(process, name, None)
        if function is None:
            return None
        function.restype, function.argtypes = result, parameters
    return process


def require() -> ctypes.CDLL:
    """The library, or an error that says how to get it."""
    library = find()
    if library is None:
        raise NotPreloadedError(NOT_PRELOADED)
    return library
