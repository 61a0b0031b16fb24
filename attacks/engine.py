"""Runs an attack, or a chain of them, and shares its images between the cores."""

import dataclasses
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import get_opaque_trace_state
from jax.typing import ArrayLike

import threefry
from attacks.attack import Aim, Attack, Attacked, Chain, links
from attacks.checks import check_images
from attacks.objectives import Objective, with_imitations
from attacks.pool import Found, Pool, run_pool, run_pool_in_pieces
from attacks.preconditions import check_attack
from attacks.searches.guesses import Guesses
from attacks.trees import as_pytree

_FEWEST_FOR_A_CORE = 4
_MOST_SLOTS, _PIXELS_IN_CACHE = 16, 16 * 64 * 64
_WEIGHTS_FOR_AN_INPUT, _FEWEST_WEIGHTS = 40, 1000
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
    count, untraced = len(images), get_opaque_trace_state() == _untraced()
    on_a_cpu = untraced and jax.default_backend() == "cpu"
    most = _most_slots(links(attack)[0].objective, images)
    fewest = pool_size or min(most, _FEWEST_FOR_A_CORE)
    cores = max(1, min(_cores() if on_a_cpu else 1, count // fewest))
    done, unmet = Attacked(images, jnp.zeros(count, int)), jnp.ones(count, bool)
    sizes: dict[Any, int] = {}  # Links that differ only in their numbers share one program.
    for index, link in enumerate(links(attack)):
        if index and untraced and not unmet.any():
            break  # Saves compiling the rest.
        link = dataclasses.replace(link, objective=as_pytree(link.objective))
        stages = [_look(link)] if link.check_clean else []
        if link.stop == "last_step":
            link = dataclasses.replace(link, objective=with_imitations(link.objective))
        aims = _aims(link.aim and as_pytree(link.aim), images, labels, _slots(count, most))
        keys = threefry.split(threefry.fold_in(key, index) if index else key, count)
        for stage in (*stages, link):
            stage_aims = aims if stage is link else jax.tree.map(lambda x: x[:, :1], aims)
            ragged = stage is link and (index > 0 or link.stop == "first_success" or link.aim)
            size = pool_size or _slots(-(-count // cores), most, bool(ragged), index > 0)
            size = sizes.setdefault(jax.tree.structure(stage), min(size, count))
            queues = _deal(unmet, cores)
            pools = [Pool(stage, keys, images, stage_aims, queue, size) for queue in queues]
            in_pieces = on_a_cpu and _suits_pieces(stage, images)
            found = _on_threads(run_pool_in_pieces if in_pieces else run_pool, pools)
            done, unmet = _merge(_bare(stage), images, done, unmet, queues, found, index == 0)
    return done


def _most_slots(objective: Objective, images: Array) -> int:
    """The largest default pool.

    On a CPU, large images go through a light model fastest in pairs, since its maps then stay in
    cache. A heavy model gains more from sharing each weight, as may one whose weights are hidden.
    """
    if jax.default_backend() != "cpu":
        return 512
    weights = sum(getattr(leaf, "size", 0) for leaf in jax.tree.leaves(objective))
    if weights < _FEWEST_WEIGHTS:
        return _MOST_SLOTS
    _, height, width, channels = images.shape
    for_the_weights = weights // (_WEIGHTS_FOR_AN_INPUT * height * width * channels)
    return min(max(_PIXELS_IN_CACHE // (height * width), for_the_weights, 2), _MOST_SLOTS)


def _slots(count: int, most: int, ragged: bool = False, survivors: bool = False) -> int:
    """The default pool size for `count` images. It is smaller if they finish at `ragged` times.

    A large pool shares each weight widely, but idles while the last hard images finish. The size
    does not depend on the budget, so that a new budget compiles nothing.
    """
    if ragged:
        on_a_cpu = jax.default_backend() == "cpu"
        least, widest, refills = (4, 8, 8) if on_a_cpu else (64, 256, 4)
        if survivors and on_a_cpu:  # Often a single image is left, for hundreds of steps.
            least, refills = least // 2, 4 * refills
        most = min(max(count // refills, least), widest, most)
    return -(-count // -(-count // most))  # Evened out, for images that all take as long.


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _untraced() -> object:
    with jax.core.eval_context():
        return get_opaque_trace_state()


def _look(attack: Attack) -> Attack:
    """An attack that only queries the clean image, once and without a gradient."""
    return Attack(attack.objective, attack.ball, Guesses(_nothing), 0, "first_success")


def _bare(attack: Attack) -> Attack:
    """`attack` with only its ball and `eight_bit`, so that attacks share a compiled `_merge`."""
    nothing = as_pytree(_nothing)
    return Attack(nothing, attack.ball, Guesses(_nothing), 0, "last_step", attack.eight_bit)


def _nothing(key: Array, clean: Array) -> Array:
    return jnp.zeros_like(clean)


@jax.jit(static_argnames="batch_size")
def _aims(aim: Aim | None, images: Array, labels: Array | None, batch_size: int) -> Any:
    if aim is None:
        return None if labels is None else labels[:, None]
    # Whole batches only, or the model would be compiled again for the rest.
    rows = jnp.arange(len(images) + -len(images) % batch_size)
    aims = jax.lax.map(
        lambda row: aim(images[row], None if labels is None else labels[row]),
        rows,
        batch_size=batch_size,
    )
    return jax.tree.map(lambda x: x[: len(images)], aims)


@jax.jit(static_argnames="cores")
def _deal(wanted: Array, cores: int) -> list[Array]:
    """Deals the `wanted` rows into a queue for each core, padded with a row past the end."""
    (rows,) = jnp.nonzero(wanted, size=len(wanted) + -len(wanted) % cores, fill_value=len(wanted))
    return [rows[core::cores] for core in range(cores)]


def _suits_pieces(attack: Attack, images: Array) -> bool:
    """In pieces a gradient is 40% slower, so only where compiling would outlast the steps."""
    count, height, width, _ = images.shape
    few_steps = attack.stop == "first_success" and count <= _MOST_IMAGES_FOR_PIECES
    return few_steps and height * width >= _FEWEST_PIXELS_FOR_PIECES


def _on_threads(run_one: Callable[[Pool], Found], pools: list[Pool]) -> list[Found]:
    if len(pools) == 1:
        return [run_one(pools[0])]
    jax.block_until_ready(pools)
    with ThreadPoolExecutor(len(pools)) as threads:
        return list(threads.map(lambda pool: jax.block_until_ready(run_one(pool)), pools))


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
