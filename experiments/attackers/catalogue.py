"""Every attacker that a command can name, with what it must know."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import attacks
from experiments.common import plugins
from experiments.common.checks import check_choice

STOPS: dict[str, attacks.Stop] = {"first_success": "first_success", "full_budget": "best_step"}


class Entry(NamedTuple):
    """An attack in the catalogue: what its attacker must know, its recipe and its norm."""

    knowledge: str  # none, choice, surrogate, decisions, scores, universal or white_box.
    recipe: Callable
    norm: str = "linf"

    def takes(self, option: str) -> bool:
        """Whether the recipe has an argument of this name."""
        return option in inspect.signature(self.recipe).parameters


LABEL_ATTACKS = {
    "fgsm": Entry("white_box", attacks.fgsm),
    "ffgsm": Entry("white_box", attacks.ffgsm),
    "bim": Entry("white_box", attacks.bim),
    "pgd": Entry("white_box", attacks.pgd),
    "pgd_l2": Entry("white_box", attacks.pgd_l2, "l2"),
    "mi_fgsm": Entry("white_box", attacks.mi_fgsm),
    "di_fgsm": Entry("white_box", attacks.di_fgsm),
    "tpgd": Entry("white_box", attacks.tpgd),
    "cw": Entry("white_box", attacks.carlini_wagner, "l2"),
    "apgd_ce": Entry("white_box", attacks.apgd),
    "apgd_dlr": Entry("white_box", partial(attacks.apgd, loss="dlr")),
    "apgd_t": Entry("white_box", partial(attacks.apgd, loss="targeted")),
    "fab": Entry("white_box", attacks.fab),
    "autoattack": Entry("white_box", attacks.auto_attack),
    "square": Entry("scores", attacks.square),
    "transfer": Entry("surrogate", partial(attacks.di_fgsm, decay=1.0)),
    "gaussian_noise": Entry("none", attacks.gaussian_noise, "deviation"),
    "sign_noise": Entry("none", attacks.sign_noise),
}
LABEL_ATTACKS |= {
    f"{name}_l2": Entry(entry.knowledge, partial(entry.recipe, norm="l2"), "l2")
    for name, entry in LABEL_ATTACKS.items()
    if entry.takes("norm")
}
GATE_ATTACKS = {
    "pgd": Entry("white_box", attacks.white_box),
    "pgd_plain": Entry("white_box", partial(attacks.gate_pgd, momentum=0.0)),
    "stealthy": Entry("white_box", attacks.stealthy),
    "square": Entry("scores", attacks.gate_square),
    **{
        name + suffix: Entry(knowledge, partial(recipe, plain=bool(suffix)))
        for name, knowledge, recipe in (
            ("universal", "universal", attacks.universal),
            ("decision_only", "decisions", attacks.decision_only),
            ("transfer", "surrogate", attacks.transfer),
        )
        for suffix in ("", "_plain")
    },
    "natural_selection": Entry("choice", attacks.natural_selection),
    **{name: LABEL_ATTACKS[name] for name in ("gaussian_noise", "sign_noise")},
}
_OTHER_NAMES = {"apgd": "apgd_ce", "carliniwagner": "cw", "gn": "gaussian_noise", "whitebox": "pgd"}


def find(text: str, on_gate: bool) -> tuple[str, Entry]:
    """The name and the entry of the attack in `text`, in any letter case and punctuation."""
    if plugins.is_own(text):
        return text, Entry("white_box", plugins.imported("--attack", text))
    table, other = (GATE_ATTACKS, LABEL_ATTACKS) if on_gate else (LABEL_ATTACKS, GATE_ATTACKS)
    name = _spelled(text, table)
    if name not in table and _spelled(text, other) in other:
        goal, remedy = ("label", "leave out --gate") if on_gate else ("gate", "add --gate=margin")
        raise ValueError(f"--attack={text} is an attack on the {goal}: {remedy}")
    check_choice("--attack", name, table)
    return name, table[name]


def _spelled(text: str, table: Mapping[str, Any]) -> str:
    names = _OTHER_NAMES | {name.replace("_", ""): name for name in table}
    return names.get(re.sub(r"[\W_]", "", text.lower()), text)
