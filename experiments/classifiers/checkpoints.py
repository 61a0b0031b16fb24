"""Keeps a training run's state in the user's cache, so that the same command resumes it."""

import time
from typing import Any

import jax
import numpy as np

from experiments.storage import cache

SECONDS_BETWEEN_SAVES = 60.0


class Checkpoint:
    def __init__(self, identity: Any) -> None:
        """`identity` is a pytree of all that determines the run."""
        self.path = cache.path_for("training", identity).with_suffix(".safetensors")
        self.saved_at = time.monotonic()

    def restore(self, fresh: Any) -> tuple[int, Any]:
        """The steps done and the state after them, which is `fresh` if there are none."""
        if not self.path.exists():
            return 0, fresh
        saved = cache.read_arrays(self.path)
        leaves, structure = jax.tree.flatten(fresh)
        return int(saved["steps"]), jax.tree.unflatten(
            structure, [saved[str(i)] for i in range(len(leaves))]
        )

    def save_if_due(self, steps: int, state: Any) -> None:
        if time.monotonic() - self.saved_at < SECONDS_BETWEEN_SAVES:
            return
        tensors = {str(i): leaf for i, leaf in enumerate(jax.tree.leaves(state))}
        cache.write_arrays(self.path, tensors | {"steps": np.array(steps)})
        self.saved_at = time.monotonic()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
