"""RobustEdge's detection results. What they need is kept in the cache, so a run resumes."""

from collections.abc import Iterator

from experiments import terminal
from experiments.papers import robustedge_comparison, robustedge_studies, robustedge_tables
from experiments.papers.robustedge_lab import Lab
from experiments.papers.robustedge_settings import DATA_TITLES
from experiments.papers.section import Section, run_each
from experiments.papers.study import Config


def sections(config: Config) -> Iterator[Section]:
    lab = Lab(config)
    for data in DATA_TITLES:  # A missing one is named before any long work.
        lab.dataset(data)
    terminal.say(lab.scale.description)
    parts = (robustedge_tables, robustedge_comparison, robustedge_studies)
    return run_each([experiment for part in parts for experiment in part.EXPERIMENTS], lab)
