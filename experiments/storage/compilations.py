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
from jax.experimental.compilation_cache import compilation_cache

from experiments.storage import cache

_UNREADABLE = re.compile("Error reading persistent compilation cache entry for '(.+?)'")
_MEMORY_MAPS = Path("/proc/self/maps")
_MOST_MEMORY_MAPS = 30_000
_SHORTEST_COMPILATION_S = 0.1


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Within the block, JAX keeps its programs in offgate's cache, unless it has another."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        yield
        return
    folder, show = cache.root() / "jax", warnings.showwarning

    def drop_if_damaged(message: Warning | str, *others: Any, **named: Any) -> None:
        """JAX writes entries in place, and never replaces one that a kill or a full disk cut."""
        if not (found := _UNREADABLE.match(str(message))):
            return show(message, *others, **named)
        for entry in folder.glob(f"{glob.escape(found[1])}-*"):
            entry.unlink(missing_ok=True)

    warnings.showwarning = drop_if_damaged
    try:
        with _configured(
            jax_compilation_cache_dir=str(folder), jax_persistent_cache_min_compile_time_secs=0.0
        ):
            yield
    finally:
        warnings.showwarning = show


def not_kept() -> contextlib.AbstractContextManager[None]:
    """Within the block, JAX neither reads nor writes any persistent cache."""
    return _configured(jax_enable_compilation_cache=False)


@contextlib.contextmanager
def _configured(**settings: Any) -> Iterator[None]:
    def apply(values: dict[str, Any]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()  # It reads them only once.

    before = {name: jax.config.values[name] for name in settings}
    apply(settings)
    try:
        yield
    finally:
        apply(before)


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
