"""The peers' attacks, each as a function of a budget and a number of steps."""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchattacks

from experiments.benchmarks.timing import on_a_gpu
from experiments.benchmarks.torch_models import Twin

PeerAttack = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
_CLASSES_FOR_NINE_RIVALS = 10


def pgd_step(epsilon: float, steps: int) -> float:
    """Madry's rule, by which any number of steps can cross the ball."""
    return 2.5 * epsilon / max(steps, 2)


def in_torchattacks(name: str, twin: Twin, epsilon: float, steps: int, classes: int) -> PeerAttack:
    rivals, step = min(classes, _CLASSES_FOR_NINE_RIVALS), epsilon / 4
    makers: dict[str, Callable[[], Any]] = {
        "fgsm": lambda: torchattacks.FGSM(twin, epsilon),
        "ffgsm": lambda: torchattacks.FFGSM(twin, epsilon, 1.25 * epsilon),
        "bim": lambda: torchattacks.BIM(twin, epsilon, step, steps),
        "pgd": lambda: torchattacks.PGD(twin, epsilon, pgd_step(epsilon, steps), steps),
        "pgd_l2": lambda: torchattacks.PGDL2(twin, epsilon, step, steps),
        "mi_fgsm": lambda: torchattacks.MIFGSM(twin, epsilon, step, steps),
        "di_fgsm": lambda: torchattacks.DIFGSM(twin, epsilon, step, steps),
        "tpgd": lambda: torchattacks.TPGD(twin, epsilon, step, steps),
        "cw": lambda: torchattacks.CW(twin, c=1, steps=steps, lr=0.01),
        "apgd_ce": lambda: torchattacks.APGD(twin, eps=epsilon, steps=steps),
        "apgd_dlr": lambda: torchattacks.APGD(twin, eps=epsilon, steps=steps, loss="dlr"),
        "apgd_t": lambda: torchattacks.APGDT(twin, eps=epsilon, steps=steps, n_classes=rivals),
        "fab": lambda: torchattacks.FAB(
            twin, eps=epsilon, steps=steps, multi_targeted=True, n_classes=rivals
        ),
        "square": lambda: torchattacks.Square(twin, eps=epsilon, n_queries=steps),
        "square_l2": lambda: torchattacks.Square(twin, "L2", epsilon, steps),
        "gaussian_noise": lambda: torchattacks.GN(twin, epsilon),
    }
    if name == "autoattack":  # Its own AutoAttack is this list, with no way to set the steps.
        parts = {"apgd_ce": steps, "apgd_t": steps, "fab": steps, "square": 50 * steps}
        return torchattacks.MultiAttack(
            [in_torchattacks(part, twin, epsilon, n, classes) for part, n in parts.items()]
        )
    attack = makers[name.removesuffix("_targeted")]()
    if name.endswith("_targeted"):
        attack.set_mode_targeted_by_label(quiet=True)
    return attack


def in_foolbox(name: str, twin: Twin, epsilon: float, steps: int, classes: int) -> PeerAttack:
    """It has `pgd` and `cw`. Its `run` leaves out the final check that calling an attack makes."""
    import foolbox

    model = foolbox.PyTorchModel(twin, bounds=(0, 1), device=twin.device)
    if name == "pgd":
        pgd = foolbox.attacks.LinfPGD(abs_stepsize=pgd_step(epsilon, steps), steps=steps)
        return lambda images, labels: pgd.run(model, images, labels, epsilon=epsilon)
    search = foolbox.attacks.L2CarliniWagnerAttack(
        1, steps, 0.01, initial_const=1, abort_early=False
    )
    return lambda images, labels: search.run(model, images, labels)


def in_reference(name: str, twin: Twin, epsilon: float, steps: int, classes: int) -> PeerAttack:
    """Croce and Hein's own AutoAttack, in its standard version."""
    from pyautoattack import AutoAttack

    norm = "L2" if name.endswith("_l2") else "Linf"
    attack = AutoAttack(
        twin, norm=norm, eps=epsilon, seed=0, version="standard", device=twin.device
    )
    attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = min(classes - 1, 9)

    def run(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with contextlib.redirect_stdout(io.StringIO()):
            return attack.run_standard_evaluation(images, labels, batch_size=len(images))[0]

    return run


def run_in_batches(
    attack: PeerAttack,
    images: np.ndarray,
    labels: np.ndarray,
    batch_size: int,
    seed: int = 0,
    layout: torch.memory_format = torch.contiguous_format,  # Some attacks' `view` needs this one.
) -> np.ndarray:
    """From and to float NHWC images. The attack gets them as NCHW, in this `layout`."""
    torch.manual_seed(seed)
    device = "cuda" if on_a_gpu() else "cpu"
    inputs = (
        torch.tensor(images, device=device).permute(0, 3, 1, 2).contiguous(memory_format=layout)
    )
    truth = torch.tensor(labels, device=device).long()
    batches = zip(inputs.split(batch_size), truth.split(batch_size), strict=True)
    attacked = torch.cat([attack(*batch).detach() for batch in batches])
    return attacked.permute(0, 2, 3, 1).cpu().numpy()
