"""One attack on one image, query by query. A pool steps many of these together."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

import threefry
from attacks.attack import Attack
from attacks.balls import Ball
from attacks.objectives import Progress
from attacks.searches.protocol import Search, SearchState
from attacks.trees import select

_DISTANCE_SLACK = 1e-6


class Subject(NamedTuple):
    """An image under attack or, with a leading axis, several.

    Attributes:
      key: from which its random draws follow.
      clean: [H, W, C].
      aims: its labels, [aims, ...], which its runs take in turn.
    """

    key: Array
    clean: Array
    aims: Any


class AttackState(NamedTuple):
    """How far the attack on one image has come.

    Attributes:
      queries: the evaluations of the objective, in all runs.
      kept_delta: [H, W, C], the perturbation that the attack would return now.
      kept: what the objective said of that one.
      run: how many runs came before this one.
      taken: the queries in this run.
      search: the search's own state.
    """

    queries: Array
    kept_delta: Array
    kept: Progress
    run: Array
    taken: Array
    search: SearchState

    @staticmethod
    def fresh(
        search: Search, ball: Ball, key: Array, clean: Array, queries: Array
    ) -> "AttackState":
        """A first run, from the start that `key` gives after so many `queries`."""
        start = search.start(keys_of_a_query(key, queries)[0], ball, clean)
        nothing_yet = Progress(jnp.array(-jnp.inf, clean.dtype), jnp.array(False))
        zero = jnp.zeros((), int)
        return AttackState(zero, jnp.zeros_like(start.delta), nothing_yet, zero, zero, start)

    def restarted(self, fresh: "AttackState") -> "AttackState":
        """The next run, from the start of `fresh`."""
        return self._replace(run=self.run + 1, taken=fresh.taken, search=fresh.search)

    def is_finished(self, runs: int) -> Array:
        """Whether no run follows the one that has just ended, if there may be so many `runs`."""
        return self.kept.reached | (self.run + 1 >= runs)


def keys_of_a_query(key: Array, queries: ArrayLike) -> Array:
    """An image's keys after so many `queries`: for a start, the search and the objective."""
    return threefry.split(threefry.fold_in(key, queries), 3)


def step(attack: Attack, subject: Subject, state: AttackState) -> tuple[AttackState, Array]:
    """The state after one more query, and whether its run has now ended."""
    _, search_key, objective_key = keys_of_a_query(subject.key, state.queries)
    label = jax.tree.map(lambda x: x[state.run % len(x)], subject.aims)

    def query(delta: Array) -> Progress:
        return attack.objective(objective_key, attack.perturb(subject.clean, delta), label)

    stepped = attack.search.step(search_key, query, attack.ball, subject.clean, state.search)
    return _record(attack, state, *stepped)


def _record(
    attack: Attack, before: AttackState, search: SearchState, seen: Progress
) -> tuple[AttackState, Array]:
    """The state after a query that answered `seen`, and whether its run has now ended."""
    queried = before.search.delta
    state = before._replace(queries=before.queries + 1, taken=before.taken + 1, search=search)
    if attack.stop == "last_step":
        kept_delta = jnp.where(state.taken <= attack.steps, search.delta, queried)
        if attack.most_distance is not None:
            kept_delta = jnp.where(_distance(attack, kept_delta)[1], kept_delta, state.kept_delta)
        ended = (state.taken >= attack.steps) | search.exhausted
        return state._replace(kept_delta=kept_delta), ended
    ended, allowed = (state.taken > attack.steps) | search.exhausted, jnp.array(True)
    if attack.most_distance is not None:
        distance, allowed = _distance(attack, queried)
        if attack.stop == "closest":
            allowed, seen = allowed & seen.reached, seen._replace(value=-distance)
    # Meeting the goal outranks any value: a sign step can overshoot it.
    better = allowed & jnp.where(
        seen.reached == state.kept.reached, seen.value > state.kept.value, seen.reached
    )
    kept_delta, kept = select(better, (queried, seen), (state.kept_delta, state.kept))
    if attack.stop == "first_success":
        ended |= kept.reached
    return state._replace(kept_delta=kept_delta, kept=kept), ended


def _distance(attack: Attack, delta: Array) -> tuple[Array, Array]:
    """The norm of `delta` as it would be returned, and whether that is within `most_distance`."""
    distance = attack.ball.norm(attack.on_grid(delta))
    assert attack.most_distance is not None
    return distance, distance <= attack.most_distance + _DISTANCE_SLACK
