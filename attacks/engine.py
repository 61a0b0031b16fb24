"""Runs any attack over many images as one compiled loop.

A fixed pool of slots is stepped together. An image that has finished is retired at once and its
slot takes the next one, so shapes never change and easy images cost only the queries they need.
"""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import get_opaque_trace_state
from jax.typing import ArrayLike

from attacks.balls import Ball
from attacks.objectives import Objective, Progress, as_pytree
from attacks.searches import Search, SearchState

Stop = Literal["first_success", "best_step", "last_step"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Attack:
    """An objective, a ball and a search. Numbers are traced, so a new budget compiles nothing.

    Attributes:
      stop: `first_success` returns the first image that meets the goal, or else the best one.
        `best_step` and `last_step` spend every step, and return the best or the last image.
      eight_bit: query and return only images a whole number of 8-bit levels from the clean one,
        so that no success is lost on saving.
    """

    objective: Objective
    ball: Ball
    search: Search
    steps: ArrayLike
    stop: Stop = dataclasses.field(metadata={"static": True})
    eight_bit: bool = dataclasses.field(default=True, metadata={"static": True})

    def __post_init__(self) -> None:
        if self.stop not in get_args(Stop):
            raise ValueError(f"unknown stop {self.stop!r}; choose from {', '.join(get_args(Stop))}")


class Attacked(NamedTuple):
    images: Array  # [N, H, W, C]
    queries: Array  # [N]: evaluations of the objective, the starting point's included.


class _Trial(NamedTuple):
    """One slot of the pool."""

    row: Array
    state: SearchState
    queries: Array
    kept_delta: Array
    kept: Progress


def run(
    attack: Attack,
    key: Array,
    images: ArrayLike,
    labels: ArrayLike | None = None,
    pool_size: int | None = None,
) -> Attacked:
    """Attacks `images` [N, H, W, C] in [0, 1]. Objectives that ignore labels need none.

    `pool_size` images are stepped together, which changes the speed and not the result. XLA keeps
    a loop of small steps on one core, so outside `jit` and `vmap` each core gets a pool of its own.
    """
    images = jnp.asarray(images)
    chex.assert_rank(images, 4)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise ValueError(f"images must be floats in [0, 1], not {images.dtype}")
    if labels is not None:
        chex.assert_shape(labels, (len(images),))
    count, on_cpu = len(images), jax.default_backend() == "cpu"
    # On a CPU a small pool stays in cache and wastes little on the last hard images.
    slots = min(count, pool_size or (8 if on_cpu else 256))
    attack = dataclasses.replace(attack, objective=as_pytree(attack.objective))
    work = (images, None if labels is None else jnp.asarray(labels), jnp.arange(count))
    cores = min(os.cpu_count() or 1, count // slots)
    if not on_cpu or cores < 2 or get_opaque_trace_state() != _untraced():
        return _run(attack, key, *work, slots)

    def run_share(rows: np.ndarray) -> Attacked:
        return jax.device_get(
            _run(attack, key, *jax.tree.map(lambda x: np.asarray(x)[rows], work), pool_size=slots)
        )

    shares = np.resize(np.arange(count), (cores, -(-count // cores)))  # All of one shape.
    with ThreadPoolExecutor(cores) as threads:
        parts = list(threads.map(run_share, shares))
    return jax.tree.map(lambda *each: jax.device_put(np.concatenate(each)[:count]), *parts)


def _untraced() -> object:
    with jax.core.eval_context():
        return get_opaque_trace_state()


@jax.jit(static_argnames="pool_size")
def _run(
    attack: Attack, key: Array, images: Array, labels: Array | None, names: Array, pool_size: int
) -> Attacked:
    """`names` number the images, whose random draws then do not depend on how they are shared."""
    count = len(images)

    def keys_of(row: Array, queries: ArrayLike) -> Array:
        return jax.random.split(jax.random.fold_in(jax.random.fold_in(key, names[row]), queries), 3)

    def start(row: Array) -> _Trial:
        state = attack.search.start(keys_of(row, 0)[0], attack.ball, images[row])
        nothing_yet = Progress(jnp.array(-jnp.inf, images.dtype), jnp.array(False))
        return _Trial(row, state, jnp.zeros((), int), state.delta, nothing_yet)

    def step(trial: _Trial) -> tuple[_Trial, Array, Array]:
        _, search_key, objective_key = keys_of(trial.row, trial.queries)
        clean, label = images[trial.row], None if labels is None else labels[trial.row]

        def query(delta: Array) -> Progress:
            return attack.objective(objective_key, _perturb(attack, clean, delta), label)

        trial, finished = _record(
            attack, trial, *attack.search.step(search_key, query, attack.ball, clean, trial.state)
        )
        return trial, finished, _perturb(attack, clean, trial.kept_delta)

    def step_pool(carry: tuple[_Trial, Array, Attacked]) -> tuple[_Trial, Array, Attacked]:
        pool, started, done = carry
        pool, finished, perturbed = jax.vmap(step)(pool)
        # Slots that have run out of images carry a row past the end, and writes there drop.
        rows = jnp.where(finished, pool.row, count)
        done = Attacked(
            done.images.at[rows].set(perturbed, mode="drop"),
            done.queries.at[rows].set(pool.queries, mode="drop"),
        )
        pool = jax.lax.cond(
            finished.any(),
            lambda: jax.vmap(_select)(
                finished, jax.vmap(start)(started + jnp.cumsum(finished) - 1), pool
            ),
            lambda: pool,
        )
        return pool, started + finished.sum(), done

    first = jax.vmap(start)(jnp.arange(pool_size))
    _, _, done = jax.lax.while_loop(
        lambda carry: jnp.any(carry[0].row < count),
        step_pool,
        (first, jnp.array(pool_size), Attacked(images, jnp.zeros(count, int))),
    )
    return done


def _record(
    attack: Attack, trial: _Trial, state: SearchState, seen: Progress
) -> tuple[_Trial, Array]:
    """The trial after a query that answered `seen`, and whether it has now finished."""
    queries = trial.queries + 1
    if attack.stop == "last_step":
        kept_delta = jnp.where(queries <= attack.steps, state.delta, trial.state.delta)
        return _Trial(trial.row, state, queries, kept_delta, seen), queries >= attack.steps
    # Meeting the goal outranks any value: a sign step can overshoot it.
    better = jnp.where(
        seen.reached == trial.kept.reached, seen.value > trial.kept.value, seen.reached
    )
    kept_delta, kept = _select(better, (trial.state.delta, seen), (trial.kept_delta, trial.kept))
    finished = queries > attack.steps
    if attack.stop == "first_success":
        finished |= seen.reached
    return _Trial(trial.row, state, queries, kept_delta, kept), finished


def _perturb(attack: Attack, clean: Array, delta: Array) -> Array:
    """The image for a projected `delta`. Snapping and clipping pass the gradient straight on."""
    fixed = jax.lax.stop_gradient(delta)
    image = jnp.clip(clean + (attack.ball.snap(fixed) if attack.eight_bit else fixed), 0, 1)
    return image + (delta - fixed)


def _select(condition: Array, when_true: Any, when_false: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), when_true, when_false)
