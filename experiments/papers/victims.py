"""Classifiers that a study trains once, and then finds in the cache."""

from typing import Any

from experiments import classifiers, datasets, train_classifier
from experiments.common import terminal
from experiments.storage import cache


def trained_once(
    data: datasets.DataConfig, dataset: datasets.Dataset, **flags: Any
) -> classifiers.Classifier:
    """What `offgate train_classifier` makes with these flags. `dataset` is what `data` loads."""
    identity = (repr(sorted(flags.items())), dataset.train.identity)
    path = cache.path_for("models", identity).with_suffix(".safetensors")
    if not path.exists():
        terminal.say(f"{flags['model']} is trained once, and kept as {path}")
        source = {n: getattr(data, n) for n in ("dataset", "data_dir", "images", "split_seed")}
        trained = train_classifier.run(train_classifier.Config(**source, **flags))
        terminal.show(trained.summary)
        cache.write(path, trained.files[classifiers.FILE_NAME])
    return classifiers.load(path)
