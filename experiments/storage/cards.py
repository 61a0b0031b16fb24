"""Safetensors files with a card: JSON in their metadata, which says what the tensors are."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

Card = dict[str, Any]
Tensors = dict[str, np.ndarray]


class Kind(NamedTuple):
    """One kind of stored file, such as a model, with the newest version of its format."""

    noun: str
    command: str  # The one that writes it.
    key: str  # Of the card, in the metadata.
    version: int

    def to_bytes(self, card: Card, tensors: Tensors) -> bytes:
        """The file's content, with the format's version added to `card`."""
        return safetensors.numpy.save(tensors, self._metadata(card))

    def write(self, card: Card, tensors: Tensors, path: Path) -> None:
        """Writes that content to `path`, without a copy of it in memory."""
        try:
            safetensors.numpy.save_file(tensors, path, self._metadata(card))
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None

    def _metadata(self, card: Card) -> dict[str, str]:
        return {self.key: json.dumps({"format": self.version} | card)}

    @contextlib.contextmanager
    def opened(self, path: Path) -> Iterator[tuple[Card, Tensors]]:
        """Yields a file's card and tensors. An error in the block is reported as the file's."""
        try:
            with safetensors.safe_open(path, "numpy") as file:
                card = json.loads((file.metadata() or {})[self.key])
            if card["format"] > self.version:
                raise ValueError(f"its format {card['format']} needs a newer offgate")
            yield card, safetensors.numpy.load_file(path)
        except (KeyError, TypeError, IndexError):
            raise ValueError(f"{path} was not written by offgate {self.command}") from None
        except (safetensors.SafetensorError, ValueError) as error:
            raise ValueError(f"cannot read the {self.noun} {path}: {error}") from None
