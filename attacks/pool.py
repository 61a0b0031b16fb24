"""One attack over many images as one compiled loop.

A fixed pool of slots is stepped together. An image that has finished is retired at once and its
slot takes the next one, so shapes never change and easy images cost only the queries they need.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from attacks.attack import Attack
from attacks.objectives import Progress
from attacks.searches.protocol import SearchState
from attacks.trees import select

_DISTANCE_SLACK = 1e-6


class Found(NamedTuple):
    """The result for each image in a queue.

    Attributes:
      deltas: [queue, H, W, C], the perturbation that is kept.
      queries: [queue], the evaluations of the objective.
      reached: [queue], whether it met the goal. Under `last_step` this is always false.
    """

    deltas: Array
    queries: Array
    reached: Array


class _Trial(NamedTuple):
    """One slot of the pool."""

    place: Array  # In the queue.
    queries: Array
    kept_delta: Array
    kept: Progress
    run: Array  # Counts restarts.
    taken: Array  # Queries in this run.
    state: SearchState


@jax.jit(static_argnames="size")
def run_pool(
    attack: Attack, keys: Array, images: Array, aims: Any, queue: Array, size: int
) -> Found:
    """Attacks the images that `queue` lists, `size` at a time.

    `queue` holds rows of `images`, and is padded with rows past their end. `aims` holds each
    image's labels, [N, aims, ...]. An image's random draws follow from its own of `keys` [N].
    """
    waiting, zero = jnp.sum(queue < len(images)), jnp.zeros((), int)
    aim_count = next((leaf.shape[1] for leaf in jax.tree.leaves(aims)), 1)

    # On a CPU, drawing a random start for every slot would cost a quarter of a small model's step.
    at_once = 1 if jax.default_backend() == "cpu" else size

    def keys_of(row: Array, queries: ArrayLike) -> Array:
        return jax.random.split(jax.random.fold_in(keys[row], queries), 3)

    def start(place: Array, queries: Array) -> SearchState:
        row = queue[place]
        return attack.search.start(keys_of(row, queries)[0], attack.ball, images[row])

    def new_trial(place: Array, state: SearchState) -> _Trial:
        nothing_yet = Progress(jnp.array(-jnp.inf, images.dtype), jnp.array(False))
        return _Trial(place, zero, jnp.zeros_like(state.delta), nothing_yet, zero, zero, state)

    def step(trial: _Trial) -> tuple[_Trial, Array]:
        row = queue[trial.place]
        _, search_key, objective_key = keys_of(row, trial.queries)
        clean, label = images[row], jax.tree.map(lambda x: x[row, trial.run % aim_count], aims)

        def query(delta: Array) -> Progress:
            return attack.objective(objective_key, attack.perturb(clean, delta), label)

        stepped = attack.search.step(search_key, query, attack.ball, clean, trial.state)
        return _record(attack, trial, *stepped)

    def renew(trial: _Trial, finished: Array, next_place: Array) -> _Trial:
        state = start(*select(finished, (next_place, zero), (trial.place, trial.queries)))
        restarted = trial._replace(run=trial.run + 1, taken=zero, state=state)
        return select(finished, new_trial(next_place, state), restarted)

    def renew_pool(pool: _Trial, ended: Array, started: Array, found: Found) -> tuple:
        finished = ended & (pool.kept.reached | (pool.run + 1 >= attack.restarts * aim_count))
        next_places = started + jnp.cumsum(finished) - 1
        (slots,) = jnp.nonzero(ended, size=size, fill_value=size)

        def renew_some(index: Array, carry: tuple[_Trial, Found]) -> tuple[_Trial, Found]:
            some = jax.lax.dynamic_slice_in_dim(slots, index * at_once, at_once)
            trials = jax.tree.map(lambda x: x[some], carry[0])
            places = jnp.where(finished[some] & (some < size), trials.place, len(queue))
            renewed = jax.vmap(renew)(trials, finished[some], next_places[some])
            results = Found(trials.kept_delta, trials.queries, trials.kept.reached)
            return _put(carry[0], some, renewed), _put(carry[1], places, results)

        pool, found = jax.lax.fori_loop(0, -(-ended.sum() // at_once), renew_some, (pool, found))
        return pool, started + finished.sum(), found

    def step_pool(carry: tuple[_Trial, Array]) -> tuple[_Trial, Array]:
        pool, ended = jax.vmap(step)(carry[0])
        return pool, ended & (pool.place < waiting)

    def until_a_run_ends(carry: tuple) -> tuple:
        pool, started, found = renew_pool(*carry)
        pool, ended = jax.lax.while_loop(
            lambda carry: jnp.any(carry[0].place < waiting) & ~carry[1].any(),
            step_pool,
            (pool, jnp.zeros(size, bool)),
        )
        return pool, ended, started, found

    # Every slot begins as if it had just finished, so that a search's start is compiled once.
    shapes = jax.eval_shape(lambda: new_trial(zero, start(zero, zero)))
    blank = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(size, *x.shape)), shapes)
    met = blank.kept._replace(reached=jnp.ones(size, bool))
    blank = blank._replace(place=jnp.full(size, len(queue)), kept=met)
    deltas = jnp.zeros((len(queue), *images.shape[1:]), images.dtype)
    nothing = Found(deltas, jnp.zeros(len(queue), int), jnp.zeros(len(queue), bool))
    first = (blank, jnp.ones(size, bool), zero, nothing)
    return jax.lax.while_loop(lambda carry: carry[1].any(), until_a_run_ends, first)[3]


def _put(tree: Any, rows: Array, values: Any) -> Any:
    """Sets `rows` of each leaf to `values`. Rows past the end are dropped."""
    return jax.tree.map(lambda whole, part: whole.at[rows].set(part, mode="drop"), tree, values)


def _record(
    attack: Attack, before: _Trial, state: SearchState, seen: Progress
) -> tuple[_Trial, Array]:
    """The trial after a query that answered `seen`, and whether its run has now ended."""
    queried = before.state.delta
    trial = before._replace(queries=before.queries + 1, taken=before.taken + 1, state=state)
    if attack.stop == "last_step":
        kept_delta = jnp.where(trial.taken <= attack.steps, state.delta, queried)
        if attack.most_distance is not None:
            kept_delta = jnp.where(_distance(attack, kept_delta)[1], kept_delta, trial.kept_delta)
        ended = (trial.taken >= attack.steps) | state.exhausted
        return trial._replace(kept_delta=kept_delta), ended
    ended, allowed = (trial.taken > attack.steps) | state.exhausted, jnp.array(True)
    if attack.most_distance is not None:
        distance, allowed = _distance(attack, queried)
        if attack.stop == "closest":
            allowed, seen = allowed & seen.reached, seen._replace(value=-distance)
    # Meeting the goal outranks any value: a sign step can overshoot it.
    better = allowed & jnp.where(
        seen.reached == trial.kept.reached, seen.value > trial.kept.value, seen.reached
    )
    kept_delta, kept = select(better, (queried, seen), (trial.kept_delta, trial.kept))
    if attack.stop == "first_success":
        ended |= kept.reached
    return trial._replace(kept_delta=kept_delta, kept=kept), ended


def _distance(attack: Attack, delta: Array) -> tuple[Array, Array]:
    """The norm of `delta` as it would be returned, and whether that is within `most_distance`."""
    distance = attack.ball.norm(attack.on_grid(delta))
    assert attack.most_distance is not None
    return distance, distance <= attack.most_distance + _DISTANCE_SLACK
