"""Attacks any number of images, a batch at a time, and keeps each finished batch."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from PIL import Image

import attacks
from experiments.attackers.submissions import BATCHES_PER_CALL, AttackRunner, Submission
from experiments.common.batching import map_batches, to_uint8
from experiments.datasets import Images
from experiments.datasets.image_files import for_each_file
from experiments.storage.cache import Arrays, Journal

Submit = Callable[[AttackRunner, np.ndarray, np.ndarray], Submission]
"""From a batch's float images and their rows."""


def stream(name: str, submit: Submit, images: Images, journal: Journal, seed: int) -> Submission:
    """All batches' submissions as one, without their images."""

    def one_batch(batch: np.ndarray, rows: np.ndarray) -> Arrays:
        def compute() -> Arrays:
            sent = submit(AttackRunner(seed, stream=int(rows[0]), quiet=True), batch, rows)
            figures = flatten_dict(sent.judgement._asdict(), sep="/") | {"queries": sent.queries}
            return {key: value for key, value in figures.items() if value is not None}

        return journal.arrays(f"{name} {rows[0]} {len(rows)}", compute)

    rows = np.arange(len(images))
    figures = map_batches(
        one_batch, images, rows, description=name, batches_at_once=BATCHES_PER_CALL
    )
    queries = figures.pop("queries")
    judgement = attacks.Judgement(cloud_label=None, **unflatten_dict(figures, sep="/"))
    return Submission(name, None, np.empty((len(rows), 0)), queries, judgement)


def write_pngs(folder: Path, names: Sequence[Path], images: np.ndarray, rows: np.ndarray) -> None:
    """Leaves out the earlier rows that fill up a last batch."""

    def write(image: np.ndarray, row: int) -> None:
        if row >= rows[0]:
            (folder / names[row]).parent.mkdir(parents=True, exist_ok=True)
            pixels = image if image.dtype == np.uint8 else to_uint8(image)
            Image.fromarray(pixels).save(folder / names[row], "PNG", compress_level=1)

    for_each_file(write, images, rows, size_bytes=images[0].size)
