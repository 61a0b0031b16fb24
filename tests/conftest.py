import os
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest
from PIL import Image

from experiments.common import memory

memory.reuse_freed()
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, pytestconfig):
    """All workers and both suites share their compilations, since many files need the same ones."""
    jax.config.update("jax_compilation_cache_dir", str(pytestconfig.cache.mkdir("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def forget_compilations():
    """Every compiled kernel holds memory maps, and Linux allows a process 65,530 of them."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="module")
def quick_compilation():
    """For toy models, whose tests spend their time in LLVM's optimiser."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def data_dir():
    if "OFFGATE_TEST_DATA" not in os.environ:
        pytest.skip("set OFFGATE_TEST_DATA to the folder that docs/development.md describes")
    return Path(os.environ["OFFGATE_TEST_DATA"])


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory):
    """Crops of three photographs, under class names that are markup and a formula."""
    from experiments.datasets.demo import load_demo

    folder, split = tmp_path_factory.mktemp("photos"), load_demo().train
    for label, name in ((1, "<b>cat"), (3, "=stars"), (6, "rocket")):
        (folder / name).mkdir()
        for index, image in enumerate(split.images[np.flatnonzero(split.labels == label)[:80]]):
            Image.fromarray(image).save(folder / name / f"{label}-{index}.png")
    return folder
