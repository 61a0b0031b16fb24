"""Make a paper's tables and figures, with its numbers beside ours.

Example: offgate reproduce --paper=gatedrain --part=queue    (about 25 s on two cores)

After an interruption, the same command resumes.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from experiments import command
from experiments.common.checks import check_choice, parse_choices
from experiments.common.section import Section
from experiments.papers import joint_study
from experiments.papers.flags import Config
from experiments.papers.gatedrain import attacks_part, queue_part
from experiments.papers.gatedrain import claims as gatedrain_claims
from experiments.papers.robustedge import claims as robustedge_claims
from experiments.papers.robustedge import detection_part, energy_part
from experiments.papers.scorecard import Claim, ExperimentRows, scorecard
from experiments.reports import pages
from experiments.storage.results import Result


class _Part(NamedTuple):
    """A part of a paper: its experiments, and the claims that their rows test."""

    sections: Callable[[Config], Iterable[Section]]
    claims: Callable[[ExperimentRows], list[Claim]] = lambda _: []


# Each paper's title, and its parts.
_PAPERS = {
    "gatedrain": (
        "GateDrain, reproduced",
        {
            "queue": _Part(queue_part.sections, gatedrain_claims.on_the_queue),
            "attacks": _Part(attacks_part.sections, gatedrain_claims.on_the_attacks),
        },
    ),
    "robustedge": (
        "RobustEdge, reproduced",
        {
            "detection": _Part(detection_part.sections, robustedge_claims.on_detection),
            "energy": _Part(energy_part.sections, robustedge_claims.on_energy),
        },
    ),
    "joint": ("The joint study", {"study": _Part(joint_study.sections)}),
}


@command.command
def run(config: Config) -> Result:
    """Runs the chosen parts of a paper, and returns the rows of all its tables, and report.html.

    The first table is a scorecard of the paper's claims.
    """
    check_choice("--paper", config.paper, _PAPERS)
    check_choice("--scale", config.scale, ["cpu", "paper"])
    title, parts = _PAPERS[config.paper]
    # A bare --paper=gatedrain is its queue, which needs no data set and no training.
    usual = "queue" if config.paper == "gatedrain" else "all"
    result, sections, claims = Result([], []), list[Section](), list[Claim]()
    for name in parse_choices("--part", config.part or usual, parts):
        made = list(parts[name].sections(config))
        claims += parts[name].claims(
            ExperimentRows([row for section in made for row in section.rows])
        )
        sections += made
    if claims:
        sections.insert(0, scorecard(claims))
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
