"""Attack an edge-cloud pipeline, try every defence, and write a report on which to deploy.

The demo:     offgate audit
CIFAR-100:    offgate audit --dataset=cifar100 --data_dir=DIR
From scores:  offgate audit --scores=edge.npy --cloud_scores=cloud.npy --labels=labels.npy
A release:    offgate audit ... --threshold=0.7 --deployed_policy=earned --max_p99_ms=100
"""

import math
import os

from experiments import command
from experiments.auditing import audit_page, defending, from_images, from_scores, screening, summary
from experiments.auditing.detector_costs import accelerator_for
from experiments.auditing.evidence import Evidence
from experiments.auditing.findings import Findings
from experiments.auditing.flags import Config
from experiments.auditing.verdict import verdict_of
from experiments.cloud import plans
from experiments.common import terminal
from experiments.common.rows import row
from experiments.storage import fingerprints
from experiments.storage.cache import Cache
from experiments.storage.results import Result
from experiments.sweeps.inputs import Inputs


@command.command
def run(config: Config) -> Result:
    """Attacks the pipeline that `config` describes, tries each defence, and gives a verdict.

    Each row names its `stage`. The files are report.html and plan.toml. `broken_limits` has a
    sentence for each of --max_p99_ms, --max_refused and --max_offload that today's defence fails.
    """
    config.check_inputs()
    defending.check_queue(config)
    evidence = _of_images(config) if config.scores is None else from_scores.gather(config)
    images, stages = evidence.images, dict(evidence.stages)
    accelerator = images and accelerator_for(config, images.image_size)
    defended = defending.defend(config, evidence, accelerator.send_mj if accelerator else math.nan)
    if images and accelerator:
        share = defended.queue.hostile_share
        stages["energy"] = screening.energy_rows(accelerator, images.passages, share)
    gate = {"gate": evidence.gate.name, "threshold_given": evidence.gate.threshold_given}
    stages["setup"] = [row(*stages["setup"], gate, defending.traffic_row(defended.queue))]
    findings = Findings.of(stages | defending.defence_rows(config, evidence, defended))
    verdict = verdict_of(evidence, defended)
    return Result(
        findings.rows,
        [*defended.queue.service.notes, *summary.for_the_terminal(evidence, findings, verdict)],
        {
            "report.html": audit_page.render(config, evidence, defended.queue, findings, verdict),
            plans.FILE_NAME: defending.recommended_plan(config, evidence, defended),
        },
        broken_limits=verdict.broken_limits,
    )


def _of_images(config: Config) -> Evidence:
    """The work on the images. It is reused while its flags, files and code are the same."""
    flags = {
        n: os.fspath(x) if isinstance(x, os.PathLike) else x for n, x in config.image_flags.items()
    }
    if any(map(callable, flags.values())):  # A model as a function may read any file.
        return from_images.gather(config)
    inputs = Inputs(Config)
    files, modules = inputs.files(flags), map(fingerprints.Source, inputs.modules(flags))
    cache = Cache(from_images.gather, flags, [each.fingerprint for each in files], list(modules))
    if (kept := cache.read("evidence")) is not None:
        terminal.say("Reusing the work on the images, since only the traffic differs")
        return Evidence.from_json(kept)
    evidence = from_images.gather(config)
    for each in files:
        each.check_unchanged()
    cache.write("evidence", evidence.to_json())
    return evidence


if __name__ == "__main__":
    command.launch(Config, run)
