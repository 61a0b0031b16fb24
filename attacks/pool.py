"""One attack over many images, as one compiled loop.

A fixed pool of slots is stepped together. An image that has finished is retired at once and its
slot takes the next one, so shapes never change and easy images cost only the queries they need.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from attacks.attack import Attack
from attacks.stepping import AttackState, Subject, step
from attacks.trees import STATIC, select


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

    @staticmethod
    def by(state: AttackState) -> "Found":
        """The result of a finished state."""
        return Found(state.kept_delta, state.queries, state.kept.reached)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pool:
    """An attack on the images that `queue` lists, `size` at a time.

    Attributes:
      subjects: N images, with their keys and aims.
      queue: rows of `subjects`, padded with rows past their end.
    """

    attack: Attack
    subjects: Subject
    queue: Array
    size: int = dataclasses.field(metadata=STATIC)

    @property
    def runs(self) -> int:
        """The most runs that one image gets."""
        aims = next((leaf.shape[1] for leaf in jax.tree.leaves(self.subjects.aims)), 1)
        return self.attack.restarts * aims

    def nothing_found(self, zeros: Callable) -> Found:
        """A blank for the results, from the `zeros` of NumPy or of JAX."""
        places, clean = len(self.queue), self.subjects.clean
        deltas = zeros((places, *clean.shape[1:]), clean.dtype)
        return Found(deltas, zeros(places, int), zeros(places, bool))


class _Slots(NamedTuple):
    states: AttackState
    ended: Array  # By slot: whether its run has,
    places: Array  # and its image's place in the queue.
    started: Array  # How many of the queue's images have been taken.
    found: Found


@jax.jit
def run_pool(pool: Pool) -> Found:
    """Attacks all of a pool's images, in one compiled loop.

    A lower level of LLVM compiles it a fifth sooner, and makes a MobileNet twice as slow.
    """

    def any_ended(slots: _Slots) -> Array:
        return slots.ended.any()

    def next_runs(slots: _Slots) -> _Slots:
        slots = jax.lax.while_loop(any_ended, functools.partial(_renew, pool), slots)
        busy = slots.places < jnp.sum(pool.queue < len(pool.subjects.clean))
        states, ended = until_a_run_ends(pool.attack, _at(pool, slots.places), slots.states, busy)
        return slots._replace(states=states, ended=ended)

    return jax.lax.while_loop(any_ended, next_runs, _just_finished(pool)).found


def step_all(
    attack: Attack, subjects: Subject, states: AttackState, busy: Array
) -> tuple[AttackState, Array]:
    """The states after one query each, and which of the `busy` ones' runs have now ended."""
    states, ended = jax.vmap(functools.partial(step, attack))(subjects, states)
    return states, ended & busy


def until_a_run_ends(
    attack: Attack, subjects: Subject, states: AttackState, busy: Array
) -> tuple[AttackState, Array]:
    """`step_all` again and again, until a run has ended. It takes no step if none is `busy`."""
    return jax.lax.while_loop(
        lambda carry: busy.any() & ~carry[1].any(),
        lambda carry: step_all(attack, subjects, carry[0], busy),
        (states, jnp.zeros_like(busy)),
    )


def _just_finished(pool: Pool) -> _Slots:
    """Slots that seem to have just finished, so that a search's start is compiled once."""
    zero, all_of_them = jnp.zeros((), int), jnp.ones(pool.size, bool)
    shapes = jax.eval_shape(lambda: _fresh(pool, zero, zero))
    blank = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(pool.size, *x.shape)), shapes)
    blank = blank._replace(kept=blank.kept._replace(reached=all_of_them))
    nowhere = jnp.full(pool.size, len(pool.queue), int)
    return _Slots(blank, all_of_them, nowhere, zero, pool.nothing_found(jnp.zeros))


def _renew(pool: Pool, slots: _Slots) -> _Slots:
    """Restarts some runs that have ended, or retires their images."""

    def renewed(state: AttackState, finished: Array, place: Array) -> AttackState:
        fresh = _fresh(pool, place, jnp.where(finished, 0, state.queries))
        return select(finished, fresh, state.restarted(fresh))

    states, ended, places, started, found = slots
    # On a CPU, a random start for every slot would cost a quarter of a small model's step.
    some = jnp.argmax(ended)[None] if jax.default_backend() == "cpu" else jnp.arange(pool.size)
    old = jax.tree.map(lambda x: x[some], states)
    finished = ended[some] & old.is_finished(pool.runs)
    new_places = jnp.where(finished, started + jnp.cumsum(finished) - 1, places[some])
    new = jax.vmap(renewed)(old, finished, new_places)
    return _Slots(
        _put(states, jnp.where(ended[some], some, pool.size), new),
        ended.at[some].set(False),
        places.at[some].set(new_places),
        started + finished.sum(),
        _put(found, jnp.where(finished, places[some], len(pool.queue)), Found.by(old)),
    )


def _fresh(pool: Pool, place: Array, queries: Array) -> AttackState:
    key, clean, _ = _at(pool, place)
    return AttackState.fresh(pool.attack.search, pool.attack.ball, key, clean, queries)


def _at(pool: Pool, places: Array) -> Subject:
    return jax.tree.map(lambda x: x[pool.queue[places]], pool.subjects)


def _put(tree: Any, rows: Array, values: Any) -> Any:
    """Sets `rows` of each leaf to `values`. Rows past the end are dropped."""
    return jax.tree.map(lambda whole, part: whole.at[rows].set(part, mode="drop"), tree, values)
