"""Fits the temperature and the three gates with which a classifier is deployed."""

import dataclasses

import jax.numpy as jnp

import attacks
from experiments.classifiers.classifier import Classifier
from experiments.datasets import Dataset


def calibrated(classifier: Classifier, dataset: Dataset, offload_rate: float) -> Classifier:
    """Fitted on the validation split. Without labels the stored temperature stays."""
    logits = jnp.asarray(classifier.logits(dataset.validation.images))
    temperature = classifier.temperature
    if dataset.class_names:
        temperature = float(attacks.fit_temperature(logits, dataset.validation.labels).temperature)
    thresholds = {
        name: float(attacks.fit_gate(name, logits, temperature, offload_rate).threshold)
        for name in attacks.GATES
    }
    return dataclasses.replace(classifier, temperature=temperature, thresholds=thresholds)


def gates(classifier: Classifier) -> dict[str, attacks.Gate]:
    """The classifier's gates, by name."""
    return {
        name: attacks.Gate(name, threshold, classifier.temperature)
        for name, threshold in classifier.thresholds.items()
    }
