"""Each label attack's success beside the peer's, at budgets that leave room to differ."""

import functools
import statistics

from experiments.benchmarks.attack_race import AttackRace
from experiments.benchmarks.flags import Config
from experiments.classifiers.cascades import prepare
from experiments.common import terminal
from experiments.common.rows import row
from experiments.common.tables import Column, table
from experiments.storage.results import Result

PEERS = ("torch", "torchattacks", "pyautoattack")
_LINF, _L2 = 1 / 255, 0.15
# For each attack, its budget and its steps.
_CASES = {
    "pgd": (_LINF, 10),
    "gaussian_noise": (8 / 255, 0),
    "fgsm": (_LINF, 1),
    "ffgsm": (_LINF, 1),
    "bim": (_LINF, 10),
    "pgd_targeted": (_LINF, 10),
    "pgd_l2": (_L2, 10),
    "mi_fgsm": (_LINF, 10),
    "di_fgsm": (_LINF, 10),
    "tpgd": (_LINF, 10),
    "cw": (2 * _L2, 100),
    "apgd_ce": (_LINF, 20),
    "apgd_dlr": (_LINF, 20),
    "apgd_t": (_LINF, 10),
    "fab": (_LINF, 10),
    "square": (4 / 255, 300),
    "square_l2": (4 * _L2, 300),
    "autoattack": (_LINF, 100),
    "autoattack_l2": (_L2, 100),
}
_DRAWS = {"gaussian_noise": 50}  # One draw of it is off by a point or two.
_PEER_BATCH_SIZE = 250


def race(config: Config) -> Result:
    from experiments.benchmarks.attack_peers import in_reference, in_torchattacks

    cascade = prepare(config, config.seed)
    candidates = cascade.dataset.test.sample(4 * config.test_images, config.seed)
    setup, rows = AttackRace(cascade.edge, candidates, config.test_images, config.seed), []
    for name, (epsilon, steps) in config.cases(_CASES.items()):
        terminal.say(f"Comparing {name}")
        peer = in_reference if name.startswith("autoattack") else in_torchattacks
        draws, judge = (
            range(_DRAWS.get(name, 1)),
            functools.partial(setup.success, name, epsilon),
        )
        ours = statistics.mean(judge(setup.ours(name, epsilon, steps, draw)) for draw in draws)
        theirs = statistics.mean(
            judge(setup.theirs(peer, name, epsilon, steps, _PEER_BATCH_SIZE, draw))
            for draw in draws
        )
        setting = {
            "racer": name,
            "epsilon": epsilon,
            "steps": steps,
            "images": len(setup.images),
        }
        rows.append(row(setting, peer_success=theirs, success=ours, lead=ours - theirs))
    columns = (
        Column(f"{len(setup.images):,} images", "racer"),
        Column("Budget", "epsilon", ".3g"),
        Column("Steps", "steps"),
        Column("The peer's success", "peer_success", ".1%"),
        Column("offgate's", "success", ".1%"),
        Column("Lead", "lead", "+.1%"),
    )
    return Result(rows, [table(rows, *columns)])
