"""Looks after JAX's compiled programs, on disk and in memory."""

import glob
import re
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs

_UNREADABLE = re.compile("Error reading persistent compilation cache entry for '(.+?)'")
_MEMORY_MAPS = Path("/proc/self/maps")
_MOST_MEMORY_MAPS = 30_000


def keep() -> None:
    """Turns on JAX's persistent cache, unless the user has set one up."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder, show = platformdirs.user_cache_path("offgate") / "jax", warnings.showwarning
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)

    def drop_if_damaged(message: Warning | str, *others: Any, **named: Any) -> None:
        """JAX writes entries in place, and never replaces one that a kill or a full disk cut."""
        if not (found := _UNREADABLE.match(str(message))):
            return show(message, *others, **named)
        for entry in folder.glob(f"{glob.escape(found[1])}-*"):
            entry.unlink(missing_ok=True)

    warnings.showwarning = drop_if_damaged


def make_room() -> None:
    """Every compiled kernel holds memory maps, and XLA crashes at Linux's limit of 65,530."""
    if _MEMORY_MAPS.exists() and _MEMORY_MAPS.read_bytes().count(b"\n") > _MOST_MEMORY_MAPS:
        jax.clear_caches()
