"""One attack on all of a target's images."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

import attacks
from experiments import attackers, classifiers
from experiments.attackers import AttackRunner, Entry, Submission, ThreatModel, perturbations
from experiments.attackers.flags import Config
from experiments.attackers.perturbers import goal_of, oblivious_options
from experiments.attackers.streaming import stream, write_pngs
from experiments.attackers.targets import Target, fitting_images
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.storage import results
from experiments.storage.cache import Cache

IMAGES = "images"
_UNIVERSAL_TRAINING_IMAGES, _UNIVERSAL_VALIDATION_IMAGES = 7000, 1000


class Campaign:
    """One run of `offgate attack`. Making it judges the clean images, and `send` attacks them."""

    def __init__(
        self,
        config: Config,
        name: str,
        entry: Entry,
        options: dict[str, Any],
        epsilon: float,
        target: Target,
        cache: Cache,
    ) -> None:
        self.config, self.name, self.entry, self.options = config, name, entry, options
        self.epsilon, self.target, self.cache = epsilon, target, cache
        self.defence = target.defence
        self.perturbation: np.ndarray | None = None
        if entry.knowledge == "choice" and self._whole_threat(True).random:
            random = config.gate if target.gate.random else config.defence
            raise ValueError(f"natural_selection needs fixed decisions; {random} is random")
        plain = attacks.Pipeline(target.model.model, [target.gate], detector=target.detector)
        self.pipeline = plain._replace(defence=self.defence and self.defence.transform)
        self.clean = self._judge_clean("Clean", plain)
        self.defended = self._judge_clean("Defended", self.pipeline) if self.defence else self.clean
        predictions = np.asarray(self.defended.judgement.edge_label)
        self.labels = self._aimed_at(predictions if target.labels is None else target.labels)
        self.sources: np.ndarray | slice = slice(None)

    def send(self, eight_bit: bool) -> Submission:
        """Attacks every image, in 8 bits or in floats. The 8-bit ones are written as PNGs."""
        config, pictures = self.config, self.target.pictures
        folder = self.cache.folder / IMAGES if eight_bit and config.out else None
        if self.entry.knowledge == "choice":
            return self._select(folder)
        if self.entry.knowledge == "universal":
            self.perturbation = self._universal(eight_bit)
        options = self.options
        if config.oblivious:
            options = oblivious_options(self.entry, self._whole_threat(eight_bit), options)
        perturber = attackers.perturber(self.entry, self._threat(eight_bit), **options)

        def submit(runner: AttackRunner, images: np.ndarray, rows: np.ndarray) -> Submission:
            sent = runner.submit(self.name, perturber, self.pipeline, images, self.labels[rows])
            if folder:
                write_pngs(folder, pictures.names, sent.images, rows)
            return sent

        title = f"Attacking {len(pictures.names):,} {'8-bit' if eight_bit else 'float'} images"
        terminal.say(title)
        sent = stream(title, submit, pictures.images, self.cache, config.seed)
        return sent._replace(attack=self.name, stop=perturber.stop)

    def row(self, precision: str, sent: Submission) -> Row:
        """The result row for the images that were sent in one precision."""
        config, gate, labels = self.config, self.target.gate, self.target.labels
        defended = attackers.attack_row(self.clean, self.defended, gate.name, labels)
        return row(
            {"goal": "gate" if config.gate else "label", "knowledge": self.entry.knowledge},
            {"precision": precision, "epsilon": self.epsilon, "norm": self.entry.norm},
            attackers.attack_row(self.clean, sent, gate.name, labels, self.sources),
            attackers.with_interval("success", self._won(sent).mean(), len(sent.queries)),
            threshold=gate.threshold,
            temperature=gate.temperature,
            defence=config.defence,
            adaptive=(config.defence or config.detector) and not config.oblivious,
            defended_clean_offload=config.defence and defended["attacked_offload"],
            defended_clean_accuracy=config.defence and defended["attacked_accuracy"],
            detector=config.detector,
            clean_flagged=_share(self.clean.judgement.flagged),
            attacked_flagged=_share(sent.judgement.flagged),
        )

    def warnings(self, sent: Submission, eight_bit: bool) -> list[str]:
        """Signs that gradients are masked, so that the figures mislead."""
        config = self.config
        plain_goal = not (config.target or config.oblivious or self.name == "stealthy")
        if (self.entry.knowledge, self.entry.norm) != ("white_box", "linf") or not plain_goal:
            return []
        if config.detector:  # A flagged image is a failure that says nothing of gradients.
            return []
        threat, failed = self._threat(eight_bit), ~self._won(sent)
        images = self.target.pictures.images
        return attackers.masking_warnings(threat, images, self.labels, failed, config.seed)

    def files(self, sent: Submission) -> dict[str, bytes]:
        """images.csv, with a line for each image, and a universal perturbation if there is one."""
        target, judgement = self.target, sent.judgement
        classes = np.array(target.model.class_names)
        names = np.array([name.as_posix() for name in target.pictures.names])
        table = results.columns_to_csv(
            file=names[self.sources].tolist(),
            clean_prediction=classes[self.clean.judgement.edge_label[self.sources]].tolist(),
            prediction=classes[judgement.edge_label].tolist(),
            offloaded=judgement.offloaded[target.gate.name].tolist(),
            **({} if judgement.flagged is None else {"flagged": judgement.flagged.tolist()}),
            success=self._won(sent).tolist(),
            queries=sent.queries.tolist(),
            linf=list(judgement.linf),
            l2=list(judgement.l2),
        )
        if self.perturbation is None:
            return {"images.csv": table}
        return {
            "images.csv": table,
            perturbations.FILE_NAME: perturbations.to_bytes(self.perturbation),
        }

    def _won(self, sent: Submission) -> np.ndarray:
        goal = goal_of(bool(self.config.gate), bool(self.config.target), self.name == "stealthy")
        labels = self.clean.judgement.edge_label if self.config.gate else self.labels
        return sent.won(goal, self.target.gate.name, labels, sent.judgement.flagged)

    def _threat(self, eight_bit: bool) -> ThreatModel:
        """What the attacker knows that it is up against."""
        threat = self._whole_threat(eight_bit)
        return threat._replace(defence=None, detector=None) if self.config.oblivious else threat

    def _whole_threat(self, eight_bit: bool) -> ThreatModel:
        config, (model, gate, surrogate, *_) = self.config, self.target
        return ThreatModel(
            model.model,
            gate if config.gate else None,
            self.epsilon,
            eight_bit,
            self.defence,
            surrogate,
            self.perturbation,
            self.target.detector,
            self.target.mask,
        )

    def _judge_clean(self, title: str, pipeline: attacks.Pipeline) -> Submission:
        def submit(runner: AttackRunner, images: np.ndarray, rows: np.ndarray) -> Submission:
            return runner.clean(pipeline, images)

        images = self.target.pictures.images
        return stream(f"{title} images", submit, images, self.cache, self.config.seed)

    def _aimed_at(self, labels: np.ndarray) -> np.ndarray:
        """The labels to leave or, with --target, to reach."""
        wanted, names = self.config.target, self.target.model.class_names
        if wanted is None:
            return labels
        if wanted == "random" and wanted not in names:
            shifts = np.random.default_rng(self.config.seed).integers(1, len(names), len(labels))
            return ((labels + shifts) % len(names)).astype(np.int32)
        try:
            return classifiers.class_positions([wanted], names).repeat(len(labels))
        except ValueError:
            known = ", ".join(names[:5])
            raise ValueError(f"--target={wanted} is not among the classes {known}, ...") from None

    def _select(self, folder: Path | None) -> Submission:
        pictures, gate = self.target.pictures, self.target.gate.name
        self.sources, sent = attackers.select_natural(
            self.defended, gate, self.config.seed, **self.options
        )
        for rows in np.array_split(np.unique(self.sources), len(sent.queries) // 100 + 1):
            if folder and len(rows):
                write_pngs(folder, pictures.names, pictures.images[rows], rows)
        return sent

    def _universal(self, eight_bit: bool) -> np.ndarray:
        config, pictures = self.config, self.target.pictures
        if config.perturbation is not None:
            delta = jax.device_put(perturbations.read(Path(config.perturbation)))
            ball = attacks.LinfBall(self.epsilon)
            return np.asarray(ball.snap(delta) if eight_bit else ball.project(delta))

        def fit() -> np.ndarray:
            training = fitting_images(pictures.training, _UNIVERSAL_TRAINING_IMAGES, config.seed)
            validation = fitting_images(
                pictures.validation, _UNIVERSAL_VALIDATION_IMAGES, config.seed
            )
            terminal.say(f"Training the perturbation on {len(training):,} other images")
            arguments = (self.entry, self._threat(eight_bit), config.seed, training, validation)
            return attackers.fit_universal(*arguments, **self.options)

        return self.cache.keep("perturbation", fit)


def _share(flagged: Any) -> float | None:
    return None if flagged is None else float(flagged.mean())
