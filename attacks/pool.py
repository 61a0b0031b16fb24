"""One attack over many images.

A fixed pool of slots is stepped together. An image that has finished is retired at once and its
slot takes the next one, so shapes never change and easy images cost only the queries they need.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

import threefry
from attacks.attack import Attack
from attacks.objectives import Progress
from attacks.pieces import in_pieces
from attacks.searches.protocol import SearchState
from attacks.trees import STATIC, select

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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pool:
    """An attack on the images that `queue` lists, `size` at a time.

    Attributes:
      keys: [N], from which each image's random draws follow.
      aims: each image's labels, [N, aims, ...].
      queue: rows of `images`, padded with rows past their end.
    """

    attack: Attack
    keys: Array
    images: Array
    aims: Any
    queue: Array
    size: int = dataclasses.field(metadata=STATIC)

    def begin(self) -> "Slots":
        """Slots that seem to have just finished, so that a search's start is compiled once."""
        zero, size, places = jnp.zeros((), int), self.size, len(self.queue)
        shapes = jax.eval_shape(lambda: self._new_trial(zero, self._start(zero, zero)))
        blank = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(size, *x.shape)), shapes)
        met = blank.kept._replace(reached=jnp.ones(size, bool))
        blank = blank._replace(place=jnp.full(size, places, int), kept=met)
        deltas = jnp.zeros((places, *self.images.shape[1:]), self.images.dtype)
        nothing = Found(deltas, jnp.zeros(places, int), jnp.zeros(places, bool))
        return Slots(blank, jnp.ones(size, bool), zero, nothing)

    def step(self, trials: _Trial) -> tuple[_Trial, Array]:
        """The trials after one query each, and whose run has now ended."""
        trials, ended = jax.vmap(self._step)(trials)
        return trials, ended & self._is_busy(trials)

    def renew(self, slots: "Slots") -> tuple["Slots", Array]:
        """Restarts each run that has ended, or retires its image. It also says if any is left."""
        runs = self.attack.restarts * self._aim_count

        def renew_some(slots: Slots) -> Slots:
            trials, ended, started, found = slots
            # On a CPU, a random start for every slot would cost a quarter of a small model's step.
            on_a_cpu = jax.default_backend() == "cpu"
            some = jnp.argmax(ended)[None] if on_a_cpu else jnp.arange(self.size)
            old = jax.tree.map(lambda x: x[some], trials)
            finished = ended[some] & (old.kept.reached | (old.run + 1 >= runs))
            renewed = jax.vmap(self._renew)(old, finished, started + jnp.cumsum(finished) - 1)
            results = Found(old.kept_delta, old.queries, old.kept.reached)
            return Slots(
                _put(trials, jnp.where(ended[some], some, self.size), renewed),
                ended.at[some].set(False),
                started + finished.sum(),
                _put(found, jnp.where(finished, old.place, len(self.queue)), results),
            )

        slots = jax.lax.while_loop(lambda slots: slots.ended.any(), renew_some, slots)
        return slots, self._is_busy(slots.trials).any()

    @property
    def _aim_count(self) -> int:
        return next((leaf.shape[1] for leaf in jax.tree.leaves(self.aims)), 1)

    def _is_busy(self, trials: _Trial) -> Array:
        return trials.place < jnp.sum(self.queue < len(self.images))

    def _start(self, place: Array, queries: Array) -> SearchState:
        row, attack = self.queue[place], self.attack
        key = keys_of_a_query(self.keys[row], queries)[0]
        return attack.search.start(key, attack.ball, self.images[row])

    def _new_trial(self, place: Array, state: SearchState) -> _Trial:
        zero = jnp.zeros((), int)
        nothing_yet = Progress(jnp.array(-jnp.inf, self.images.dtype), jnp.array(False))
        return _Trial(place, zero, jnp.zeros_like(state.delta), nothing_yet, zero, zero, state)

    def _step(self, trial: _Trial) -> tuple[_Trial, Array]:
        row, attack = self.queue[trial.place], self.attack
        _, search_key, objective_key = keys_of_a_query(self.keys[row], trial.queries)
        clean = self.images[row]
        label = jax.tree.map(lambda x: x[row, trial.run % self._aim_count], self.aims)

        def query(delta: Array) -> Progress:
            return attack.objective(objective_key, attack.perturb(clean, delta), label)

        stepped = attack.search.step(search_key, query, attack.ball, clean, trial.state)
        return _record(attack, trial, *stepped)

    def _renew(self, trial: _Trial, finished: Array, next_place: Array) -> _Trial:
        zero = jnp.zeros((), int)
        state = self._start(*select(finished, (next_place, zero), (trial.place, trial.queries)))
        restarted = trial._replace(run=trial.run + 1, taken=zero, state=state)
        return select(finished, self._new_trial(next_place, state), restarted)


def keys_of_a_query(key: Array, queries: ArrayLike) -> Array:
    """An image's keys after so many `queries`: for a start, the search and the objective."""
    return threefry.split(threefry.fold_in(key, queries), 3)


class Slots(NamedTuple):
    """A pool's state between two steps."""

    trials: _Trial
    ended: Array  # By slot: whether its run has.
    started: Array  # How many of the queue's images have been taken.
    found: Found


@jax.jit
def run_pool(pool: Pool) -> Found:
    """Attacks all of a pool's images, in one compiled loop.

    A lower level of LLVM compiles it a fifth sooner, and makes a MobileNet twice as slow.
    """

    def until_a_run_ends(slots: Slots) -> Slots:
        slots, busy = pool.renew(slots)
        trials, ended = jax.lax.while_loop(
            lambda carry: busy & ~carry[1].any(), lambda carry: pool.step(carry[0]), slots[:2]
        )
        return slots._replace(trials=trials, ended=ended)

    return jax.lax.while_loop(lambda slots: slots.ended.any(), until_a_run_ends, pool.begin()).found


def run_pool_in_pieces(pool: Pool) -> Found:
    """`run_pool` as a loop in Python, whose compiled model every other attack can use too."""
    # Starts need no objective and no label, so all attacks with one search share their program.
    nothing: Any = None
    aimless = dataclasses.replace(pool.attack, objective=nothing)
    starts = dataclasses.replace(pool, attack=aimless, aims=np.zeros((0, pool._aim_count), bool))
    slots, busy = _renew(starts, *_begin(starts))
    step = in_pieces(_step, pool, slots.trials)
    while busy:
        trials, ended = step(pool, slots.trials)
        slots = slots._replace(trials=trials, ended=ended)
        if np.asarray(ended).any():
            slots, busy = _renew(starts, *slots)
    return slots.found


_begin, _step = jax.jit(Pool.begin), jax.jit(Pool.step)


@jax.jit(donate_argnames="found")
def _renew(
    pool: Pool, trials: _Trial, ended: Array, started: Array, found: Found
) -> tuple[Slots, Array]:
    """`Pool.renew`, which writes into `found` and does not copy it."""
    return pool.renew(Slots(trials, ended, started, found))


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
