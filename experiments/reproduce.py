"""Make a paper's tables and figures, with its numbers beside ours.

Example: offgate reproduce --paper=gatedrain --part=queue    (about 25 s on two cores)

After an interruption, the same command resumes.
"""

import importlib

from experiments import command
from experiments.checks import check_choice, parse_choices
from experiments.papers.study import Config
from experiments.reports import pages
from experiments.storage.results import Result

# Each part is the module papers.PAPER_PART, whose `sections(config)` does the work.
_PAPERS = {
    "gatedrain": ("GateDrain, reproduced", ("queue", "attacks")),
    "robustedge": ("RobustEdge, reproduced", ("detection", "energy")),
    "joint": ("The joint study", ("study",)),
}


@command.command
def run(config: Config) -> Result:
    check_choice("--paper", config.paper, _PAPERS)
    check_choice("--scale", config.scale, ["cpu", "paper"])
    title, parts = _PAPERS[config.paper]
    # A bare --paper=gatedrain is its queue, which needs no data set and no training.
    usual = "queue" if config.paper == "gatedrain" else "all"
    result, sections = Result([], []), []
    for part in parse_choices("--part", config.part or usual, parts):
        module = importlib.import_module(f"experiments.papers.{config.paper}_{part}")
        sections += module.sections(config)
    for section in sections:
        result.rows += section.rows
        result.summary += [section.title, section.table]
    result.summary.append("Cells are ours ± its 95% interval [the paper's figure].")
    result.files["report.html"] = pages.render(
        "paper.html", title=title, config=config, sections=sections
    )
    return result


if __name__ == "__main__":
    command.launch(Config, run)
