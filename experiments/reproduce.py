"""Make a paper's tables and figures, with its numbers beside ours.

Example: offgate reproduce --paper=gatedrain --part=queue    (about 35 s on two cores)
"""

import dataclasses

from experiments import command, terminal
from experiments.checks import check_choice
from experiments.reports import pages
from experiments.storage.results import Result


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(command.Config):
    """Flags of offgate reproduce."""

    paper: str = "gatedrain"
    """gatedrain."""
    part: str = "queue"
    """queue: all of that paper's results on the queue."""
    scale: str = "cpu"
    """cpu or paper. The queue runs the paper's full settings under both."""


@command.command
def run(config: Config) -> Result:
    check_choice("--paper", config.paper, ["gatedrain"])
    check_choice("--part", config.part, ["queue"])
    check_choice("--scale", config.scale, ["cpu", "paper"])
    # These bring in Matplotlib, which is slow to import.
    from experiments.papers import gatedrain_admission, gatedrain_attack_cost, gatedrain_runs

    runs, result, sections = gatedrain_runs.Runs(config.seed), Result([], []), []
    experiments = gatedrain_attack_cost.EXPERIMENTS + gatedrain_admission.EXPERIMENTS
    for number, experiment in enumerate(experiments, start=1):
        terminal.say(f"[{number}/{len(experiments)}] {experiment.__name__}")
        section = experiment(runs)
        sections.append(section)
        result.rows += [{"experiment": experiment.__name__} | each for each in section.rows]
        result.summary += [section.title, section.table]
    result.summary.append("Cells are our mean ± its 95% interval [the paper's figure].")
    title = "GateDrain's queue, reproduced"
    result.files["report.html"] = pages.render(
        "paper.html", title=title, config=config, sections=sections
    )
    return result


if __name__ == "__main__":
    command.launch(Config, run)
