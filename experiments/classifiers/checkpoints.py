"""Keeps a training run's state in the user's cache, so that the same command resumes it."""

import hashlib
import os
import time
from typing import Any

import jax
import numpy as np
import platformdirs
import safetensors.numpy

_FORMAT = 1
SECONDS_BETWEEN_SAVES = 60.0


class Checkpoint:
    def __init__(self, identity: Any) -> None:
        """`identity` is a pytree of all that determines the run."""
        digest = hashlib.sha256(repr((_FORMAT, jax.tree.structure(identity))).encode())
        for leaf in jax.tree.leaves(identity):
            digest.update(np.asarray(leaf).tobytes())
        folder = platformdirs.user_cache_path("offgate") / "training"
        self.path, self.saved_at = (
            folder / f"{digest.hexdigest()[:24]}.safetensors",
            time.monotonic(),
        )

    def restore(self, fresh: Any) -> tuple[int, Any]:
        """The steps done and the state after them, which is `fresh` if there are none."""
        if not self.path.exists():
            return 0, fresh
        try:
            saved = safetensors.numpy.load_file(self.path)
        except safetensors.SafetensorError:
            raise ValueError(
                f"the checkpoint {self.path} is damaged; delete it to start again"
            ) from None
        leaves, structure = jax.tree.flatten(fresh)
        return int(saved["steps"]), jax.tree.unflatten(
            structure, [saved[str(i)] for i in range(len(leaves))]
        )

    def save_if_due(self, steps: int, state: Any) -> None:
        if time.monotonic() - self.saved_at < SECONDS_BETWEEN_SAVES:
            return
        tensors = {
            str(i): np.array(leaf, order="C") for i, leaf in enumerate(jax.tree.leaves(state))
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_suffix(f".{os.getpid()}.partial")
        partial.write_bytes(
            safetensors.numpy.save(tensors | {"steps": np.array(steps)}, {"format": str(_FORMAT)})
        )
        partial.replace(self.path)
        self.saved_at = time.monotonic()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
