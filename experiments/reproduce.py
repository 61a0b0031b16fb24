"""Make a paper's tables and figures, with its numbers beside ours.

Example: offgate reproduce --paper=gatedrain --part=queue    (about 25 s on two cores)

After an interruption, the same command resumes.
"""

from collections.abc import Callable, Iterable

from experiments import command
from experiments.common.checks import check_choice, parse_choices
from experiments.common.section import Section
from experiments.papers import joint_study
from experiments.papers.flags import Config
from experiments.papers.gatedrain import attacks_part, queue_part
from experiments.papers.robustedge import detection_part, energy_part
from experiments.reports import pages
from experiments.storage.results import Result

# Each paper's title, and for each of its parts the function that does the work.
_PAPERS: dict[str, tuple[str, dict[str, Callable[[Config], Iterable[Section]]]]] = {
    "gatedrain": (
        "GateDrain, reproduced",
        {"queue": queue_part.sections, "attacks": attacks_part.sections},
    ),
    "robustedge": (
        "RobustEdge, reproduced",
        {"detection": detection_part.sections, "energy": energy_part.sections},
    ),
    "joint": ("The joint study", {"study": joint_study.sections}),
}


@command.command
def run(config: Config) -> Result:
    """Runs the chosen parts of a paper, and returns the rows of all its tables, and report.html."""
    check_choice("--paper", config.paper, _PAPERS)
    check_choice("--scale", config.scale, ["cpu", "paper"])
    title, parts = _PAPERS[config.paper]
    # A bare --paper=gatedrain is its queue, which needs no data set and no training.
    usual = "queue" if config.paper == "gatedrain" else "all"
    result, sections = Result([], []), list[Section]()
    for part in parse_choices("--part", config.part or usual, parts):
        sections += parts[part](config)
    for section in sections:
        result.rows += section.rows
        result.summary += [section.title, section.table]
    result.summary.append("Cells are ours ± its 95% interval [the paper's figure].")
    result.files["report.html"] = pages.render(
        "experiments.papers", "paper.html", title=title, config=config, sections=sections
    )
    return result


if __name__ == "__main__":
    command.launch(Config, run)
