"""The images, victims and detectors of RobustEdge's experiments. Each is made once and kept."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import attacks
import qes
from experiments import classifiers, datasets, detectors, sweeps
from experiments.classifiers import hub
from experiments.common import terminal
from experiments.common.batching import to_float, to_uint8
from experiments.common.rows import Row
from experiments.detectors import detection
from experiments.papers.flags import Config
from experiments.papers.robustedge.settings import NOISE_DEVIATION, PAPER_ATTACKS, SCALES
from experiments.storage import fingerprints
from experiments.storage.cache import Cache
from experiments.train_classifier import trained_once

IMAGES_FOR_BOUNDARIES = 1000
EPSILON = 8 / 255  # Of training, and of the attacker that knows the detector.
_PUBLISHED_TACTICS = ("joint", "orthogonal", "orthogonal_colour")  # Bryniarski et al.'s.


class Training(NamedTuple):
    """How a detector is trained."""

    data: str
    shape: str = "d1"
    bits: int = 16
    victim: str | None = None  # Whose attacks it learns from. By default the main one's.
    share: float = 1.0  # Of the training images.
    method: str = "fast"  # Or `unsaturated`, or `published`.
    varied: bool = True  # Four budgets and some JPEGs, where the paper has PGD at 8/255 alone.
    first_target: float = qes.PAPER_TARGETS[0]  # Lambda, for the method `published`.
    their_code: bool = False  # For that method too: see `qes.Published.as_in_their_code`.

    @staticmethod
    def as_published(data: str, **changes: Any) -> "Training":
        """By Algorithm 1, on the attack that its authors train on."""
        return Training(data, method="published", varied=False, **changes)


class Flows(NamedTuple):
    """What a detector does with natural and with attacked images."""

    natural_exits: np.ndarray
    natural_pass: float
    adversarial_exits: np.ndarray
    adversarial_pass: float
    roc_auc: float
    balanced_accuracy: float


class Lab:
    """Makes the victims, attacked images and detectors on demand, and keeps them in the cache."""

    def __init__(self, config: Config) -> None:
        self.config, self.seed, self.scale = config, config.seed, SCALES[config.scale]
        self.dataset = functools.cache(lambda data: datasets.load(self._source(data)))
        self._cache = Cache(Lab, self.seed)
        self._origin = functools.cache(
            lambda data, name: fingerprints.of((self.dataset(data), self.victim(data, name)))
        )
        self._victim = functools.cache(self._load_victim)
        recipes = [each for names in self.scale.victims.values() for each in names.values()]
        hub.fetch_ahead(each["model"] for each in recipes if isinstance(each, dict))

    def victim(self, data: str, name: str | None = None) -> classifiers.Classifier:
        """The classifier that stands for the paper's network `name`: by default its main one."""
        return self._victim(data, name or next(iter(self.scale.victims[data])))

    def test(self, data: str, count: int | None = None) -> datasets.Batch:
        """A sample of the test split. A smaller one is the start of a larger one."""
        return self.dataset(data).test.sample(count or self.scale.test_images, self.seed)

    def natural(self, data: str) -> np.ndarray:
        return self.test(data).images

    def for_boundaries(self, data: str, count: int = IMAGES_FOR_BOUNDARIES) -> np.ndarray:
        return self.dataset(data).validation.sample(count, self.seed).images

    def attacked(self, data: str, attack: str, victim: str | None = None) -> np.ndarray:
        """The first test images under one of PAPER_ATTACKS."""
        chosen, target = PAPER_ATTACKS[attack], self.victim(data, victim)
        batch = self._to_attack(data, chosen.costly)
        settings = self.scale.search if attack == "carlini_wagner_full" else {}

        def make() -> np.ndarray:
            terminal.say(f"  {chosen.title} on {data}, {target.weights.network.architecture}")
            if chosen.recipe is not None:
                return detection.attacked(
                    attack, chosen.recipe(target.model, **settings), batch, self.seed
                )
            key, images = jax.random.key(self.seed), to_float(batch.images)
            return to_uint8(attacks.gaussian_noise(key, images, NOISE_DEVIATION))

        return self._cache.keep(
            (attack, settings, len(batch.images), self._origin(data, victim)), make
        )

    def predictions(self, data: str, images: np.ndarray, name: str | None = None) -> np.ndarray:
        victim = self.victim(data, name)
        entry = ("predictions", images, self._origin(data, name))
        return self._cache.keep(entry, lambda: victim.logits(images).argmax(axis=1))

    def training_images(self, training: Training) -> tuple[np.ndarray, np.ndarray]:
        """Natural images, and their attacked versions."""
        budgets = detection.training_budgets(EPSILON) if training.varied else (EPSILON,)
        attack = (
            functools.partial(detection.attacked_as_published, epsilon=EPSILON)
            if training.method == "published"
            else functools.partial(detection.attacked_for_training, budgets=budgets)
        )
        natural, adversarial = self._pairs(training, self.scale.training_pixels, attack)
        count = round(training.share * len(adversarial))
        natural = detectors.partly_recompressed(natural) if training.varied else natural
        return natural[:count], adversarial[:count]

    def images_for_rivals(self, data: str) -> tuple[np.ndarray, np.ndarray]:
        """Pairs under the faintest attack of Table IV, since their papers train on the test's."""
        attack = functools.partial(detection.attacked_for_training, budgets=(4 / 255,))
        return self._pairs(Training(data), self.scale.rival_pixels, attack)

    def trained(self, training: Training) -> qes.Detector:
        """The detector that `training` describes, with boundaries at the paper's percentiles."""
        images, held_out = self.training_images(training), self.for_boundaries(training.data)
        settings = self.scale.published if training.method == "published" else None

        def train() -> bytes:
            terminal.say(f"  Training {training.shape} at {training.bits} bits on {training.data}")
            layers = self._train(training, detection.training_pairs(*images, self.seed))
            detector = detection.with_boundaries(layers, held_out)
            stored = detectors.Stored(detector, held_out.shape[1], None, training._asdict(), [])
            return detectors.to_bytes(stored)

        # The images stand for the victim, which may be named or left to be the main one.
        entry = (*training._replace(victim=None), settings, images, held_out)
        return detectors.load(self._cache.keep_file(entry, train)).detector

    def detector(self, data: str, shape: str = "d1", bits: int | None = None) -> qes.Detector:
        bits = bits or detectors.usual_bits(detectors.architecture(shape))
        return self.trained(Training(data, shape, bits))

    def evading(self, data: str, suspicion: attacks.Suspicion) -> np.ndarray:
        """The test images as an attacker makes them who knows the detector and the main victim."""
        victim, batch, steps = (
            self.victim(data),
            self._to_attack(data, True),
            self.scale.aware_steps,
        )
        goal = attacks.cross_entropy(victim.model)
        attack = attacks.aware_attack(goal, suspicion, EPSILON, steps, tactics=_PUBLISHED_TACTICS)
        entry = ("aware", steps, suspicion, len(batch.images), self._origin(data, None))
        return self._cache.keep(
            entry, lambda: detection.attacked("aware_pgd", attack, batch, self.seed)
        )

    def flows(
        self,
        data: str,
        attack: str,
        shape: str = "d1",
        bits: int = 16,
        percentiles: Sequence[float] = qes.PAPER_PERCENTILES,
    ) -> Flows:
        """Where one detector's images exit and how many pass, natural and under `attack`."""
        layers = self.detector(data, shape, bits).layers
        detector = detection.with_boundaries(layers, self.for_boundaries(data), None, percentiles)
        natural, adversarial = (
            detection.detect(detector, images)
            for images in (self.natural(data), self.attacked(data, attack))
        )
        quality = qes.quality(natural, adversarial)
        return Flows(
            np.asarray(qes.exit_fractions(natural, len(layers))),
            1 - float(quality.false_positive_rate),
            np.asarray(qes.exit_fractions(adversarial, len(layers))),
            1 - float(quality.true_positive_rate),
            float(quality.roc_auc),
            float(quality.balanced_accuracy),
        )

    def sweep(self, function: Callable[..., Any], points: Sequence[sweeps.Settings]) -> list[Row]:
        """`sweeps.over` for a function whose first argument is this lab."""
        return sweeps.over(functools.partial(function, self), points)

    def __fingerprint__(self) -> tuple:
        """All else that a lab holds is made from these."""
        victims = [(data, name) for data, names in self.scale.victims.items() for name in names]
        return self.seed, self.scale, [self._origin(data, name) for data, name in victims]

    def _source(self, data: str) -> datasets.DataConfig:
        return datasets.DataConfig(dataset=data, data_dir=self.config.data_dir)

    def _to_attack(self, data: str, costly: bool) -> datasets.Batch:
        return self.test(data, self.scale.attacked_images[data][costly])

    def _pairs(
        self, training: Training, pixels: int, attack: Callable[..., np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Training images with so many pixels in all, and what `attack` makes of them."""
        data, split = training.data, self.dataset(training.data).train
        batch = split.sample(pixels // split.images.shape[1] ** 2, self.seed)
        model = self.victim(data, training.victim).model
        entry = (attack, len(batch.images), self._origin(data, training.victim))
        return batch.images, self._cache.keep(entry, lambda: attack(model, batch, self.seed))

    def _load_victim(self, data: str, name: str) -> classifiers.Classifier:
        recipe, dataset = self.scale.victims[data][name], self.dataset(data)
        if isinstance(recipe, str):
            return classifiers.reordered(classifiers.load(recipe), dataset.class_names)
        return trained_once(self._source(data), **recipe)

    def _train(
        self, training: Training, pairs: tuple[jax.Array, jax.Array]
    ) -> tuple[qes.Layer, ...]:
        given = (jax.random.key(self.seed), detectors.architecture(training.shape), training.bits)
        if training.method != "published":
            return qes.train(*given, *pairs, saturate=training.method == "fast")
        targets = [
            each.adversarial_target
            for each in qes.default_schedules(given[1], training.first_target)
        ]
        settings = self.scale.published._replace(adversarial_targets=targets)
        if training.data == "tiny_imagenet":
            settings = settings._replace(learning_rates=(0.003, 0.002, 0.002))
        settings = settings.as_in_their_code() if training.their_code else settings
        return detection.train_as_published(*given, *pairs, settings)
