"""Attack an edge-cloud pipeline, try every defence, and write a report on which to deploy.

The demo:   offgate audit
CIFAR-100:  offgate audit --dataset=cifar100 --data_dir=DIR
A release:  offgate audit ... --deployed_policy=deadline --max_p99_ms=100
"""

import dataclasses

from experiments import command
from experiments.auditing import attacking, audit_page, defending, screening, summary
from experiments.auditing.findings import Findings
from experiments.auditing.flags import Config
from experiments.auditing.setup import set_up
from experiments.auditing.verdict import verdict_of
from experiments.auditing.worst_case import worst_cases
from experiments.common import terminal
from experiments.common.threads import in_background
from experiments.storage.results import Result


@command.command
def run(config: Config) -> Result:
    """Attacks the pipeline that `config` describes, tries each defence, and gives a verdict.

    Each row names its `stage`. The files hold report.html, and `broken_limits` has a sentence for
    each of --max_p99_ms and --max_offload that the deployed policy fails.
    """
    setup = set_up(dataclasses.replace(config, duration_s=config.run_s))
    # The worst case is mostly compilation, which leaves cores idle.
    with in_background(worst_cases(setup)) as background:
        count = len(setup.test.images)
        terminal.say(f"[2/6] Attacking the label and the gates on {count:,} test images")
        sent = attacking.attack(setup)
        terminal.say(f"[3/6] Trying the detector {config.detector}")
        screened = screening.screen(setup, sent)
        terminal.say("[4/6] Choosing a defence on validation images")
        choice = defending.choose(setup, screened)
        terminal.say("[5/6] Facing every defence with every attacker")
        defended = defending.defend(setup, screened, choice)
        stages = {
            "setup": [setup.row],
            **attacking.attack_rows(setup, sent),
            **screening.screening_rows(setup, screened),
            **defending.defence_rows(defended),
            "simulate": defending.policy_rows(setup, screened, defended),
        }
        terminal.say("[6/6] Finishing the worst case, and writing the report")
        worst = background.result()
    findings = Findings.of(stages | {"worst_case": [each.row for each in worst]})
    verdict = verdict_of(defended, worst)
    return Result(
        findings.rows,
        summary.for_the_terminal(findings, verdict),
        {"report.html": audit_page.render(setup, screened, findings, verdict)},
        broken_limits=verdict.broken_limits,
    )


if __name__ == "__main__":
    command.launch(Config, run)
