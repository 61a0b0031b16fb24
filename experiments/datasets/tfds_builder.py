"""A tensorflow-datasets builder that needs no TensorFlow, which the stock ones do."""

import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from experiments.datasets.layouts import LAYOUTS, Layout

# TFDS warns that a data set is not prepared yet, just before it is.
logging.getLogger("absl").addFilter(
    lambda record: "no dataset_info.json" not in record.getMessage()
)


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
        folder = self.folder or self._download(dl_manager)
        self.info.metadata["class_names"] = self.layout.class_names(folder)
        return {split: self._generate_examples(folder, split) for split in ("train", "test")}

    def _download(self, manager: tfds.download.DownloadManager) -> Path:
        try:
            archive = manager.download(self.layout.url)
        except Exception as error:  # TFDS's errors, such as a wrong checksum, share no base.
            raise ConnectionError(f"cannot download {self.layout.url}: {error}") from None
        # TFDS's own unpacking needs TensorFlow. The URL, unlike its file, ends in the format.
        unpacked = Path(archive).parent / "unpacked"
        if self.layout.url.endswith(".zip"):
            shutil.unpack_archive(archive, unpacked, "zip")
        else:
            shutil.unpack_archive(archive, unpacked, "gztar", filter="data")
        return unpacked / self.layout.folder

    def _generate_examples(self, folder: Path, split: str) -> Iterator[tuple[int, dict]]:
        for key, (images, labels) in enumerate(self.layout.read(folder, split)):
            yield key, {"images": images, "labels": labels.astype(np.int32)}
