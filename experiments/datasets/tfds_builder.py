"""A tensorflow-datasets builder that needs no TensorFlow, which the stock ones do."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from experiments.datasets.layouts import LAYOUTS, Layout


class OffgateImages(tfds.core.GeneratorBasedBuilder):
    """An example holds a batch of raw pixels, since TFDS pays for every example in Python."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, layout: Layout, folder: Path | None, data_dir: Path) -> None:
        """It reads `folder`, or else downloads."""
        self.layout, self.folder = layout, folder
        super().__init__(data_dir=data_dir, file_format="array_record")

    @property
    def url_infos(self) -> dict[str, Any]:
        return {
            layout.url: tfds.core.download.checksums.UrlInfo(
                tfds.core.utils.Size(layout.checksum[0]), layout.checksum[1], None
            )
            for layout in LAYOUTS.values()
            if layout.checksum
        }

    def _info(self) -> tfds.core.DatasetInfo:
        side = self.layout.side
        features = {
            "images": tfds.features.Tensor(
                shape=(None, side, side, 3), dtype=np.uint8, encoding="bytes"
            ),
            "labels": tfds.features.Tensor(shape=(None,), dtype=np.int32, encoding="bytes"),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        folder = self.folder or Path(
            dl_manager.download_and_extract(self.layout.url), self.layout.folder
        )
        self.info.metadata["class_names"] = self.layout.class_names(folder)
        return {split: self._generate_examples(folder, split) for split in ("train", "test")}

    def _generate_examples(self, folder: Path, split: str) -> Iterator[tuple[int, dict]]:
        for key, (images, labels) in enumerate(self.layout.read(folder, split)):
            yield key, {"images": images, "labels": labels.astype(np.int32)}
