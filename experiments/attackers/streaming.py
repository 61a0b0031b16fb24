"""Attacks any number of images, a batch at a time, and keeps each finished batch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import attacks
from experiments.attackers.submissions import BATCHES_PER_CALL, AttackRunner, Submission
from experiments.common.batching import map_batches, to_uint8
from experiments.datasets import Images
from experiments.datasets.image_files import for_each_file
from experiments.storage.cache import Cache

Submit = Callable[[AttackRunner, np.ndarray, np.ndarray], Submission]
"""Attacks and judges one batch, given its float images and their rows among all the images."""


def stream(name: str, submit: Submit, images: Images, cache: Cache, seed: int) -> Submission:
    """Calls `submit` on each batch that `cache` lacks, and joins the results, less their images."""

    def one_batch(batch: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
        def compute() -> dict[str, Any]:
            sent = submit(AttackRunner(seed, stream=int(rows[0]), quiet=True), batch, rows)
            return {"queries": sent.queries, "judgement": sent.judgement._asdict()}

        return cache.keep((name, rows), compute)

    rows = np.arange(len(images))
    kept = map_batches(one_batch, images, rows, description=name, batches_at_once=BATCHES_PER_CALL)
    judgement = attacks.Judgement(**kept["judgement"])
    return Submission(name, None, np.empty((len(rows), 0)), kept["queries"], judgement)


def write_pngs(folder: Path, names: Sequence[Path], images: np.ndarray, rows: np.ndarray) -> None:
    """Saves each image under its row's name, but not the repeats that fill up a last batch."""

    def write(image: np.ndarray, row: int) -> None:
        if row >= rows[0]:
            (folder / names[row]).parent.mkdir(parents=True, exist_ok=True)
            pixels = image if image.dtype == np.uint8 else to_uint8(image)
            Image.fromarray(pixels).save(folder / names[row], "PNG", compress_level=1)

    for_each_file(write, images, rows, size_bytes=images[0].size)
