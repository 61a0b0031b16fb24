"""RobustEdge's victims, attacks and sample sizes, at each scale."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import attacks
import qes

DATA_TITLES = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "tiny_imagenet": "Tiny ImageNet"}


class Scale(NamedTuple):
    """The victims, and the numbers of images and steps, for one value of --scale."""

    # For each data set, the paper's networks, the main one first, and what stands for each: the
    # flags of `train_classifier`, or a shipped model's name.
    victims: dict[str, dict[str, dict[str, Any] | str]]
    training_pixels: int  # Of the natural images that detectors learn from.
    test_images: int  # Natural ones.
    attacked_images: dict[str, tuple[int, int]]  # By data set: for most attacks, and a costly one.
    published: qes.Published  # Algorithm 1's settings.
    rival_pixels: int  # Of the natural images that Metzen's and Sterneck's networks learn from.
    rival_steps: int
    aware_steps: int
    search: dict[str, Any]  # Of Carlini and Wagner's attack at full strength.
    seeds: int  # Of the study of lambda.
    description: str


def _fine_tuned(name: str, image_size: int, epochs: int) -> dict[str, Any]:
    return {
        "model": f"timm/{name}",
        "image_size": image_size,
        "epochs": epochs,
        "label_smoothing": 0.1,
    }


def _from_scratch(*names: str) -> dict[str, dict[str, Any] | str]:
    return {name: {"model": name, "epochs": 100} for name in names}


SCALES = {
    "cpu": Scale(
        victims={
            "cifar10": {"vgg19": {"model": "cifar100-edge", "epochs": 12, "learning_rate": 0.005}},
            "cifar100": {"vgg19": "cifar100-edge", "resnet18": "cifar100-cloud"},
            "tiny_imagenet": {
                "resnet18": _fine_tuned("resnet18.a1_in1k", 64, 3),
                "mobilenetv2": _fine_tuned("mobilenetv2_100.ra_in1k", 64, 3),
                "vgg16": _fine_tuned("mobilenetv3_small_100.lamb_in1k", 96, 4),
            },
        },
        training_pixels=4000 * 32 * 32,
        test_images=1000,
        attacked_images={
            "cifar10": (1000, 250),
            "cifar100": (1000, 250),
            "tiny_imagenet": (250, 100),
        },
        published=qes.Published(epochs=(500, 50, 20)),
        rival_pixels=12_000 * 32 * 32,
        rival_steps=2000,
        aware_steps=20,
        search={"steps": 100, "descents": 5, "first_weight": 0.1},
        seeds=2,
        description=(
            "Reduced for a CPU: small or briefly fine-tuned victims, not VGG19 and ResNet18 from "
            "scratch; 4,000 training images, not all; 1,000 attacked test images, not 10,000, and "
            "250 for C&W, Square, AutoAttack and the aware attacker; of Tiny ImageNet, 1,000, 250 "
            "and 100; 50 and 20 epochs for Algorithm 1's later layers, not 500; 5 descents of 100 "
            "steps for the full C&W, not 9 of 1,000; 20 steps for each tactic of the aware "
            "attacker, not 200; 2,000 steps for the rivals; and 2 seeds for lambda."
        ),
    ),
    "paper": Scale(
        victims={
            "cifar10": _from_scratch("vgg19"),
            "cifar100": _from_scratch("vgg19", "resnet18"),
            "tiny_imagenet": _from_scratch("resnet18", "mobilenetv2", "vgg16"),
        },
        training_pixels=100_000 * 64 * 64,
        test_images=10_000,
        attacked_images=dict.fromkeys(DATA_TITLES, (10_000, 10_000)),
        published=qes.Published(sampled=(200,)),
        rival_pixels=100_000 * 64 * 64,
        rival_steps=20_000,
        aware_steps=200,
        search={},
        seeds=5,
        description="The paper's networks, trained from scratch, and all the images.",
    ),
}


class PaperAttack(NamedTuple):
    """One of the paper's attacks. A `costly` one is given fewer images."""

    title: str
    recipe: Callable[..., attacks.Attack | attacks.Chain] | None  # Of a model. Noise has none.
    costly: bool = False


def _at(recipe: Callable, levels: float, **settings: Any) -> Callable:
    return functools.partial(recipe, epsilon=levels / 255, **settings)


NOISE_DEVIATION = 0.1
# As the authors ran them, which for some is far weaker than the attacks' own papers.
PAPER_ATTACKS = {
    "fgsm": PaperAttack("FGSM", _at(attacks.fgsm, 8)),
    "ffgsm": PaperAttack("FFGSM", _at(attacks.ffgsm, 8)),
    "bim": PaperAttack("BIM", _at(attacks.bim, 8)),
    **{f"pgd{n}": PaperAttack(f"PGD {n}/255", _at(attacks.pgd, n)) for n in (1, 2, 4, 8, 16)},
    "pgd_l2": PaperAttack(
        "PGD-L2", functools.partial(attacks.pgd_l2, epsilon=5.0, steps=50, step_size=0.5)
    ),
    "tpgd": PaperAttack("TPGD", _at(attacks.tpgd, 8)),
    "mi_fgsm": PaperAttack("MI-FGSM", _at(attacks.mi_fgsm, 8, decay=0.1)),
    "di_fgsm": PaperAttack("DI-FGSM", _at(attacks.di_fgsm, 8)),
    "noise": PaperAttack("Gaussian noise", None),
    "apgd": PaperAttack("APGD", _at(attacks.apgd, 8, steps=2)),
    "carlini_wagner": PaperAttack(
        "C&W",
        functools.partial(
            attacks.carlini_wagner, steps=100, descents=1, first_weight=100.0, learning_rate=0.1
        ),
        costly=True,
    ),
    "square": PaperAttack("Square", functools.partial(attacks.square, epsilon=0.3, steps=10), True),
    "auto_attack": PaperAttack("AutoAttack", _at(attacks.auto_attack, 16), costly=True),
    "mi_fgsm_full": PaperAttack("MI-FGSM, full", _at(attacks.mi_fgsm, 8)),
    "carlini_wagner_full": PaperAttack("C&W, full", attacks.carlini_wagner, costly=True),
    "square_full": PaperAttack("Square, full", _at(attacks.square, 8), costly=True),
    "auto_attack_full": PaperAttack("AutoAttack, full", _at(attacks.auto_attack, 8), costly=True),
}
