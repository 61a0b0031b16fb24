"""A gateway's folder, which one gateway holds at a time, and the accounts that it keeps there."""

import os
import secrets
import threading
from pathlib import Path

import filelock
import numpy as np

from experiments.gateway.accounts import Savings
from experiments.storage import cards

FILE_NAME = "accounts.safetensors"
_KIND = cards.Kind("accounts", "serve", "offgate_gateway", 1)
_NOTHING = Savings(np.zeros(0, np.uint64), np.zeros(0, "f"), np.zeros(0, "f"), np.zeros(1))


class StateFolder:
    """Holds `folder` until `release`.

    Attributes:
      salt: the secret with which this gateway hashes identities, now and after a restart.
    """

    def __init__(self, folder: Path) -> None:
        self._path, self._saving = folder / FILE_NAME, threading.Lock()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = filelock.FileLock(folder / "lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(
                f"another gateway is using {folder}; give each its own --state_dir, and run the "
                "middleware in one worker"
            ) from None
        if not self._path.exists():
            self.salt = secrets.token_bytes(32)
            self.save(_NOTHING)
        with _KIND.opened(self._path) as (card, _):
            self.salt = bytes.fromhex(card["salt"])

    def load(self) -> Savings:
        """What was last saved."""
        with _KIND.opened(self._path) as (_, tensors):
            return Savings(**tensors)

    def save(self, savings: Savings) -> None:
        """Replaces the file whole, so that a crash leaves the earlier one. Any thread may."""
        partial = self._path.with_suffix(".partial")
        with self._saving:
            _KIND.write({"salt": self.salt.hex()}, savings._asdict(), partial)
            partial.chmod(0o600)
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.replace(self._path)

    def release(self) -> None:
        """Lets another gateway have the folder."""
        self._lock.release()
