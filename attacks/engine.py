"""Runs an attack, or a chain of them, and shares its images between the cores."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

import threefry
from attacks import sharing
from attacks.attack import Aim, Attack, Attacked, Chain, links
from attacks.checks import check_images
from attacks.objectives import Objective, with_imitations
from attacks.pool import Found, Pool, run_pool
from attacks.preconditions import check_attack
from attacks.python_pool import run_pool_from_python
from attacks.sizes import Sizes
from attacks.stepping import Subject, keys_of_a_query
from attacks.trees import as_pytree

_MOST_IMAGES_FOR_PYTHON = 100
_FEWEST_PIXELS_FOR_PIECES, _MOST_IMAGES_FOR_PIECES = 128 * 128, 32


def run(
    attack: Attack | Chain,
    key: Array,
    images: ArrayLike,
    labels: ArrayLike | None = None,
    pool_size: int | None = None,
) -> Attacked:
    """Runs an attack, or a chain of them, on each of a batch of images.

    XLA keeps a loop of small steps on one core, so outside `jit` and `vmap` the images are shared
    between the CPU's cores.

    Args:
      attack: in a chain, each attack gets the images that those before it failed on.
      key: for random starts, searches and transforms.
      images: [N, H, W, C], floats in [0, 1].
      labels: [N] class numbers, or None if the objective or its aim needs none.
      pool_size: how many images are stepped together. It changes the speed and not the result.

    Returns:
      The attacked images and the queries spent on each. Where a whole chain fails, the image is its
      first attack's.
    """
    images, labels = jnp.asarray(images), None if labels is None else jnp.asarray(labels)
    chex.assert_rank(images, 4)
    check_images(images)
    if labels is not None:
        chex.assert_shape(labels, (len(images),))
    for link in links(attack):
        check_attack(link, images, labels)
    on_a_cpu = sharing.can_share()
    count, sizes = len(images), Sizes.of(links(attack)[0].objective, images, pool_size, on_a_cpu)
    images, labels = _with_rows(sizes.rows, (images, labels))
    done = Attacked(images, jax.device_put(np.zeros(sizes.rows, int)))
    unmet = jax.device_put(np.arange(sizes.rows) < count)
    given_aims = None if labels is None else labels[:, None]
    slots: dict[Any, int] = {}  # Links that differ only in their numbers share one program.
    for index, link in enumerate(links(attack)):
        if index and _none_is_left(unmet):
            break
        objective, aims = as_pytree(link.objective), given_aims
        keys = threefry.split(threefry.fold_in(key, index) if index else key, sizes.rows)
        if link.aim:
            aim = Partial(_aim, as_pytree(link.aim), images, labels)
            aims = sharing.for_rows(aim, unmet, sizes.slots())
        if link.check_clean:
            is_met = Partial(_is_met, objective, keys, images, aims)
            met = sharing.for_rows(is_met, unmet, sizes.slots())
            done, unmet = _merge_clean(images, done, unmet, met)
            if _none_is_left(unmet):
                break
        ragged = bool(index or link.stop == "first_success" or link.aim)
        climbed = with_imitations(objective) if link.stop == "last_step" else objective
        link = dataclasses.replace(link, objective=climbed, aim=None, check_clean=False)
        size = min(pool_size, count) if pool_size else sizes.slots(ragged, index > 0)
        size = slots.setdefault(jax.tree.structure(link), size)
        queues = _deal(unmet, sizes.cores, sizes.queue)
        pools = [Pool(link, Subject(keys, images, aims), queue, size) for queue in queues]
        found = sharing.on_threads(_runner(link, images) if on_a_cpu else run_pool, pools)
        done, unmet = _merge(_bare(link), images, done, unmet, queues, found, index == 0)
    return _with_rows(count, done)


def _none_is_left(unmet: Array) -> bool:
    """Whether that can be known and is so, which saves compiling the rest of a chain."""
    return sharing.is_untraced() and not np.asarray(unmet).any()


def _with_rows[Tree](count: int, arrays: Tree) -> Tree:
    """`arrays`, cut or repeated to `count` rows by NumPy, which compiles nothing."""

    def resized(array: Array) -> Array:
        return jax.device_put(np.resize(np.asarray(array), (count, *array.shape[1:])))

    return jax.tree.map(lambda array: array if len(array) == count else resized(array), arrays)


def _aim(aim: Aim, images: Array, labels: Array | None, row: Array) -> Any:
    return aim(images[row], None if labels is None else labels[row])


def _is_met(objective: Objective, keys: Array, images: Array, aims: Any, row: Array) -> Array:
    """Whether the clean image meets the goal: one query, without a gradient."""
    label = jax.tree.map(lambda each: each[row, 0], aims)
    return objective(keys_of_a_query(keys[row], 0)[2], images[row], label).reached


@jax.jit
def _merge_clean(clean: Array, done: Attacked, unmet: Array, met: Array) -> tuple[Attacked, Array]:
    images = jnp.where((unmet & met)[:, None, None, None], clean, done.images)
    return Attacked(images, done.queries + unmet), unmet & ~met


def _bare(attack: Attack) -> Attack:
    """`attack` with only its ball and `eight_bit`, so that attacks share a compiled `_merge`."""
    nothing: Any = None
    return Attack(nothing, attack.ball, nothing, 0, "last_step", attack.eight_bit)


@jax.jit(static_argnames=("cores", "length"))
def _deal(wanted: Array, cores: int, length: int) -> list[Array]:
    """Deals the `wanted` rows into a queue for each core, padded with a row past the end."""
    padded = jnp.pad(wanted, (0, cores * length - len(wanted)))
    # A sort, since `nonzero` takes several times as long to compile.
    rows = jnp.where(padded, jnp.arange(len(padded)), len(wanted)).sort()
    return [rows[core::cores] for core in range(cores)]


def _runner(attack: Attack, images: Array) -> Callable[[Pool], Found]:
    """The form of the pool that is through soonest on a CPU, with its compilation."""
    count, height, width, _ = images.shape
    if count > _MOST_IMAGES_FOR_PYTHON:
        return run_pool
    # In pieces a gradient takes up to half as long again, so only for a few steps.
    few_steps = attack.stop == "first_success" and count <= _MOST_IMAGES_FOR_PIECES
    cut = few_steps and height * width >= _FEWEST_PIXELS_FOR_PIECES
    return functools.partial(run_pool_from_python, cut=cut)


@jax.jit
def _merge(
    attack: Attack,
    clean: Array,
    done: Attacked,
    unmet: Array,
    queues: list[Array],
    found: list[Found],
    keep_failures: bool,
) -> tuple[Attacked, Array]:
    for rows, (deltas, queries, reached) in zip(queues, found, strict=True):
        kept = jnp.where(reached | keep_failures, rows, len(clean))
        done = Attacked(
            done.images.at[kept].set(jax.vmap(attack.perturb)(clean[rows], deltas), mode="drop"),
            done.queries.at[rows].add(queries, mode="drop"),
        )
        unmet = unmet.at[rows].set(~reached, mode="drop")
    return done, unmet
