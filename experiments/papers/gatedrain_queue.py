"""GateDrain's results on the queue, at the paper's full settings: about 25 s on two cores."""

from collections.abc import Iterator

from experiments.papers import gatedrain_admission, gatedrain_attack_cost
from experiments.papers.gatedrain_runs import Runs
from experiments.papers.section import Section, run_each
from experiments.papers.study import Config


def sections(config: Config) -> Iterator[Section]:
    experiments = gatedrain_attack_cost.EXPERIMENTS + gatedrain_admission.EXPERIMENTS
    return run_each(experiments, Runs(config.seed))
