"""RobustEdge's detection results. What they need is kept in the cache, so a run resumes."""

from collections.abc import Iterator

from experiments.common import terminal
from experiments.common.section import Section, run_each
from experiments.papers.flags import Config
from experiments.papers.robustedge import comparison, studies, tables
from experiments.papers.robustedge.lab import Lab
from experiments.papers.robustedge.settings import DATA_TITLES


def sections(config: Config) -> Iterator[Section]:
    """Runs each experiment on detection, and gives its table."""
    lab = Lab(config)
    for data in DATA_TITLES:  # A missing one is named before any long work.
        lab.dataset(data)
    terminal.say(lab.scale.description)
    parts = (tables, comparison, studies)
    return run_each([experiment for part in parts for experiment in part.EXPERIMENTS], lab)
