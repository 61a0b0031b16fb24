"""GateDrain's results on the queue, at the paper's full settings: about 25 s on two cores."""

from collections.abc import Iterator

from experiments.common.section import Section, run_each
from experiments.papers.flags import Config
from experiments.papers.gatedrain import admission, attack_cost
from experiments.papers.gatedrain.runs import Runs


def sections(config: Config) -> Iterator[Section]:
    """Runs each experiment on the queue, and gives its table."""
    experiments = attack_cost.EXPERIMENTS + admission.EXPERIMENTS
    return run_each(experiments, Runs(config.seed))
