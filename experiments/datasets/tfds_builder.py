"""A tensorflow-datasets builder that needs no TensorFlow, which the stock ones do."""

import logging
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import checksums

from experiments.datasets.layouts import Layout

# TFDS warns that a data set is not prepared yet, just before it is.
logging.getLogger("absl").addFilter(
    lambda record: "no dataset_info.json" not in record.getMessage()
)


class OffgateImages(tfds.core.GeneratorBasedBuilder):
    """An example holds a batch of raw pixels, since TFDS pays for every example in Python."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, layout: Layout, folder: Path, data_dir: Path) -> None:
        """It reads the official files in `folder`, and keeps its records in `data_dir`."""
        self.layout, self.folder = layout, folder
        super().__init__(data_dir=data_dir, file_format="array_record")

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
        self.info.metadata["class_names"] = self.layout.class_names(self.folder)
        return {split: self._generate_examples(split) for split in ("train", "test")}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict]]:
        for key, (images, labels) in enumerate(self.layout.read(self.folder, split)):
            yield key, {"images": images, "labels": labels.astype(np.int32)}


def download_and_unpack(layout: Layout, into: Path) -> None:
    """Fetches a data set's archive, checks its checksum if one is known, and unpacks it."""
    known = {}
    if layout.checksum:
        size, checksum = layout.checksum
        known[layout.url] = checksums.UrlInfo(tfds.core.utils.Size(size), checksum, None)
    with tempfile.TemporaryDirectory(dir=into) as scratch:
        try:
            manager = tfds.download.DownloadManager(download_dir=scratch, url_infos=known)
            archive = manager.download(layout.url)
        except Exception as error:  # TFDS's errors, such as a wrong checksum, share no base.
            raise ConnectionError(f"cannot download {layout.url}: {error}") from None
        # TFDS's own unpacking needs TensorFlow. The URL, unlike its file, ends in the format.
        if layout.url.endswith(".zip"):
            shutil.unpack_archive(archive, into, "zip")
        else:
            _unpack_tar(Path(archive), into)


def _unpack_tar(archive: Path, into: Path) -> None:
    try:
        shutil.unpack_archive(archive, into, "tar", filter="data")
    except tarfile.FilterError as error:
        raise ValueError(f"the download cannot be unpacked safely: {error}") from None
