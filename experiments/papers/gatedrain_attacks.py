"""GateDrain's attacks on the gate, on models that are fine-tuned here.

offgate reproduce --paper=gatedrain --part=attacks --data_dir=DIR
"""

from collections.abc import Iterator

from experiments.papers import gatedrain_budgets, gatedrain_knowledge, gatedrain_preprocessing
from experiments.papers.gatedrain_setting import Setting, load
from experiments.papers.section import Section, run_each
from experiments.papers.study import Config

EXPERIMENTS = (
    gatedrain_knowledge.models,
    gatedrain_knowledge.attacker_knowledge,
    gatedrain_knowledge.three_gates,
    gatedrain_knowledge.damage,
    gatedrain_budgets.budgets,
    gatedrain_budgets.budget_replay,
    gatedrain_budgets.convergence,
    gatedrain_preprocessing.preprocessing,
)


def sections(config: Config) -> Iterator[Section]:
    return run_each(EXPERIMENTS, Setting(*load(config), config.seed))
