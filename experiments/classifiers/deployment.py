"""Fits the temperature and the three gates with which a classifier is deployed."""

import dataclasses

import jax.numpy as jnp

import attacks
from experiments.classifiers.classifier import Classifier
from experiments.datasets import Dataset

_MOST_PIXELS = 10_000 * 64 * 64


def validation_images(dataset: Dataset) -> int:
    """How many of a data set's validation images `calibrated` uses."""
    count, height, width, _ = dataset.validation.images.shape
    return min(count, max(_MOST_PIXELS // (height * width), 1000))


def calibrated(classifier: Classifier, dataset: Dataset, offload_rate: float) -> Classifier:
    """`classifier` with a temperature and three thresholds, fitted on the validation split.

    Each gate is set to offload `offload_rate` of it. Without labels the stored temperature stays.
    """
    images, labels = dataset.validation.sample(validation_images(dataset), seed=0)
    logits = jnp.asarray(classifier.logits(images))
    temperature = classifier.temperature
    if dataset.class_names:
        temperature = float(attacks.fit_temperature(logits, labels).temperature)
    thresholds = {
        name: float(attacks.fit_gate(name, logits, temperature, offload_rate).threshold)
        for name in attacks.GATES
    }
    return dataclasses.replace(classifier, temperature=temperature, thresholds=thresholds)


def gates(classifier: Classifier) -> dict[str, attacks.Gate]:
    """The classifier's gates by name, each with its stored threshold and temperature."""
    return {
        name: attacks.Gate(name, threshold, classifier.temperature)
        for name, threshold in classifier.thresholds.items()
    }
