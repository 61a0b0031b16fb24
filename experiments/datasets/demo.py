"""The demo: which of scikit-image's photographs is a small crop from?"""

import numpy as np

from experiments.datasets.dataset import Dataset, Split

# These ship inside scikit-image's wheel; its other pictures would be downloaded.
PHOTOGRAPHS = (
    "astronaut",
    "chelsea",
    "coffee",
    "hubble_deep_field",
    "immunohistochemistry",
    "retina",
    "rocket",
)
_CROP = 32
_REGION = 48
_CROPS_PER_PHOTOGRAPH = (700, 200, 200)  # Training, validation, test.
_SPLIT_OF_REGION = (0, 0, 0, 1, 2)


def load_demo(split_seed: int = 0) -> Dataset:
    """Crops of seven photographs, each labelled with its photograph. No two splits overlap."""
    from skimage import data

    rng = np.random.default_rng(split_seed)
    crops = [crops_by_split(getattr(data, name)(), rng) for name in PHOTOGRAPHS]
    train, validation, test = [
        Split(np.concatenate(parts), np.arange(len(parts), dtype=np.int32).repeat(len(parts[0])))
        for parts in zip(*crops, strict=True)
    ]
    description = f"{_CROP}x{_CROP} crops of {len(PHOTOGRAPHS)} photographs from scikit-image"
    return Dataset("demo", description, PHOTOGRAPHS, train, validation, test)


def crops_by_split(photograph: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Tiles the photograph into regions, deals them to the splits, and crops inside each."""
    rows, columns = (side // _REGION for side in photograph.shape[:2])
    corners = rng.permutation(_REGION * np.indices((rows, columns)).reshape(2, -1).T)
    split_of_region = np.resize(_SPLIT_OF_REGION, len(corners))
    splits = []
    for split, count in enumerate(_CROPS_PER_PHOTOGRAPH):
        starts = rng.choice(corners[split_of_region == split], count)
        starts += rng.integers(_REGION - _CROP + 1, size=(count, 2))
        splits.append(np.stack([photograph[y : y + _CROP, x : x + _CROP] for y, x in starts]))
    return splits
