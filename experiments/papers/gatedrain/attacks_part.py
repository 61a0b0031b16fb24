"""GateDrain's attacks on the gate, on models that are fine-tuned here.

offgate reproduce --paper=gatedrain --part=attacks --data_dir=DIR
"""

from collections.abc import Iterator

from experiments.common.section import Section, run_each
from experiments.papers.flags import Config
from experiments.papers.gatedrain import budgets, knowledge, preprocessing
from experiments.papers.gatedrain.setting import Setting, load

EXPERIMENTS = (
    knowledge.models,
    knowledge.attacker_knowledge,
    knowledge.three_gates,
    knowledge.damage,
    budgets.budgets,
    budgets.budget_replay,
    budgets.convergence,
    preprocessing.preprocessing,
)


def sections(config: Config) -> Iterator[Section]:
    """Runs each experiment on the attacks, and gives its table."""
    return run_each(EXPERIMENTS, Setting(*load(config), config))
