"""Named pieces of work, and the memory that each holds."""

from __future__ import annotations

import functools
import threading
import warnings
import weakref

from . import _library


@functools.cache
def _warn_once() -> None:
    warnings.warn(f"scopes count nothing: {_library.NOT_PRELOADED}", RuntimeWarning, stacklevel=4)


class _Entries(threading.local):
    """A thread's stays in one scope, innermost last."""

    def __init__(self) -> None:
        self.stack: list[int] = []


class Scope:
    """What `scope` returns. It can be entered again, and by several threads at once."""

    def __init__(self, name: str) -> None:
        encoded = str.encode(name.replace("\0", "\\0"), errors="backslashreplace")
        self.name = name
        self._entries = _Entries()
        self._library = _library.find()
        if self._library is None:
            _warn_once()
            return
        self._handle: int = self._library.nodalloc_scope_new(encoded)
        # Daemon threads may still use the scope while the interpreter exits.
        weakref.finalize(self, self._library.nodalloc_scope_free, self._handle).atexit = False

    def __enter__(self) -> Scope:
        if self._library is not None:
            self._entries.stack.append(self._library.nodalloc_scope_enter(self._handle))
        return self

    def __exit__(self, *exception: object) -> None:
        if self._library is None:
            return
        if self._entries.stack:
            self._library.nodalloc_scope_leave(self._entries.stack.pop())
        else:
            problem = f"{self!r} was entered on another thread, which stays inside it"
            warnings.warn(problem, RuntimeWarning, stacklevel=2)

    @property
    def live_bytes(self) -> int:
        """The bytes that this scope and those inside it have allocated, and nobody has freed."""
        return int(_library.require().nodalloc_scope_live_bytes(self._handle))

    @property
    def peak_bytes(self) -> int:
        """The highest that `live_bytes` has been."""
        return int(_library.require().nodalloc_scope_peak_bytes(self._handle))

    def __reduce__(self) -> tuple[type[Scope], tuple[str]]:
        # A copy must not share the handle, which goes when this object does.
        return Scope, (self.name,)

    def __repr__(self) -> str:
        return f"nodalloc.scope({self.name!r})"


def scope(name: str) -> Scope:
    """A scope inside the one that this thread is in, if any, for use in a `with` statement.

    It is charged for what the thread allocates inside the statement, until each block is freed.
    Without the library it warns once and counts nothing, so the program still runs.
    """
    return Scope(name)
