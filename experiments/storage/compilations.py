"""Looks after JAX's compiled programs, on disk and in memory."""

import contextlib
import glob
import re
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from experiments.storage import cache

_UNREADABLE = re.compile("Error reading persistent compilation cache entry for '(.+?)'")
_MEMORY_MAPS = Path("/proc/self/maps")
_MOST_MEMORY_MAPS = 30_000
_SHORTEST_COMPILATION_S = 0.1


def keep() -> None:
    """Turns on JAX's persistent cache, unless the user has set one up."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder, show = cache.root() / "jax", warnings.showwarning
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)

    def drop_if_damaged(message: Warning | str, *others: Any, **named: Any) -> None:
        """JAX writes entries in place, and never replaces one that a kill or a full disk cut."""
        if not (found := _UNREADABLE.match(str(message))):
            return show(message, *others, **named)
        for entry in folder.glob(f"{glob.escape(found[1])}-*"):
            entry.unlink(missing_ok=True)

    warnings.showwarning = drop_if_damaged


@contextlib.contextmanager
def making_room() -> Iterator[None]:
    """After the block, forgets the compiled programs if they hold too many memory maps.

    Every compiled kernel holds some, and XLA crashes at Linux's limit of 65,530.
    """
    start = time.monotonic()
    yield
    may_have_compiled = time.monotonic() - start > _SHORTEST_COMPILATION_S
    maps = _MEMORY_MAPS.read_bytes() if may_have_compiled and _MEMORY_MAPS.exists() else b""
    if maps.count(b"\n") > _MOST_MEMORY_MAPS:
        jax.clear_caches()
