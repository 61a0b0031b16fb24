"""Fits only a classifier's last layer, to features that are computed once: a linear probe."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from experiments.classifiers.classifier import Classifier
from experiments.classifiers.network import HEAD
from experiments.classifiers.starting_points import with_head
from experiments.classifiers.stored import with_trained
from experiments.datasets import Split

PENALTY, _STEPS = 0.01, 200


def with_fitted_head(start: Classifier, split: Split) -> Classifier:
    """`start` with its last layer fitted to `split`, uncalibrated and rounded as its file will be.

    The fit is logistic regression on standardised features, with PENALTY times half the squared
    weights added to the mean loss.
    """
    width, classes = start.weights.variables["params"][HEAD]["kernel"].shape
    features = with_head(start, np.eye(width, dtype=np.float32)).logits(split.images)
    fitted = with_head(start, *_regression(features, split.labels, classes)).weights
    return with_trained(start, fitted)


@jax.jit(static_argnames="classes")
def _regression(features: Array, labels: Array, classes: int) -> tuple[Array, Array]:
    """The kernel and bias on the features as they are."""
    mean, spread = features.mean(axis=0), features.std(axis=0)
    spread += 0.1 * spread.mean() + 1e-12  # A nearly dead feature must not be blown up.
    standard = (features - mean) / spread

    def loss(head: tuple[Array, Array]) -> Array:
        errors = optax.softmax_cross_entropy_with_integer_labels(
            standard @ head[0] + head[1], labels
        )
        return errors.mean() + PENALTY / 2 * jnp.sum(head[0] ** 2)

    def step(_: int, carry: tuple) -> tuple:
        head, state = carry
        value, slope = optax.value_and_grad_from_state(loss)(head, state=state)
        updates, state = solver.update(slope, state, head, value=value, grad=slope, value_fn=loss)
        return optax.apply_updates(head, updates), state

    solver, blank = optax.lbfgs(), (jnp.zeros((len(mean), classes)), jnp.zeros(classes))
    kernel, bias = jax.lax.fori_loop(0, _STEPS, step, (blank, solver.init(blank)))[0]
    return kernel / spread[:, None], bias - mean / spread @ kernel
