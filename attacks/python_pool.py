"""A pool whose slots Python refills, for a few images on a CPU.

Refilling is half of a small attack's compilation, and costs Python a millisecond or two each time.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from attacks.balls import Ball
from attacks.pieces import in_pieces
from attacks.pool import Found, Pool, step_all, until_a_run_ends
from attacks.searches.protocol import Search
from attacks.stepping import AttackState, Subject

_step_all, _until_a_run_ends = jax.jit(step_all), jax.jit(until_a_run_ends)


def run_pool_from_python(pool: Pool, cut: bool = False) -> Found:
    """`run_pool` outside `jit`, with programs that do not depend on the number of images.

    If `cut`, each step runs in pieces, and its compiled model is one that all attacks share.
    """
    found, queue = pool.nothing_found(np.zeros), np.asarray(pool.queue)
    if not (count := np.count_nonzero(queue < len(pool.subjects.clean))):
        return found
    attack, everyone = jax.device_put(pool.attack), _to_numpy(pool.subjects)

    def begun(places: np.ndarray, queries: Any) -> tuple[Subject, AttackState]:
        some = _with_keys_as_in(pool.subjects, _get(everyone, queue[places % count]))
        return some, _fresh(attack.search, attack.ball, some.key, some.clean, queries)

    places = np.arange(pool.size)  # By slot, in the queue.
    subjects, first = begun(places, np.zeros(pool.size, int))
    states = _with_keys_as_in(first, _to_numpy(first))  # Typed as later ones are, for one program.
    advance: Any = _until_a_run_ends
    if cut:
        advance = in_pieces(_step_all, attack, subjects, states, places < count)
    while (busy := places < count).any():
        states, ended = advance(attack, subjects, states, busy)
        if not (ended := np.asarray(ended)).any():
            continue
        states = _to_numpy(states)
        finished = ended & states.is_finished(pool.runs)
        _set(found, places[finished], _get(Found.by(states), finished))
        places[finished] = places.max() + 1 + np.arange(finished.sum())
        if (ended & (places < count)).any():
            subjects, fresh = begun(places, states.queries * ~finished)
            fresh = _to_numpy(fresh)
            _set(states, ended, _get(states.restarted(fresh), ended))
            _set(states, finished, _get(fresh, finished))
        states = _with_keys_as_in(first, states)
    return found


@jax.jit
def _fresh(search: Search, ball: Ball, keys: Array, clean: Array, queries: Array) -> AttackState:
    return jax.vmap(functools.partial(AttackState.fresh, search, ball))(keys, clean, queries)


def _is_key(array: Array) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _to_numpy[Tree](tree: Tree) -> Tree:
    """A writable copy. NumPy cannot hold random keys, so it gets their numbers."""
    return jax.tree.map(lambda x: np.array(jax.random.key_data(x) if _is_key(x) else x), tree)


def _with_keys_as_in[Tree](example: Tree, tree: Tree) -> Tree:
    def restored(like: Array, array: Any) -> Any:
        if not _is_key(like):
            return array
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(like))

    return jax.tree.map(restored, example, tree)


def _get[Tree](tree: Tree, rows: Any) -> Tree:
    return jax.tree.map(lambda whole: whole[rows], tree)


def _set(tree: Any, rows: Any, values: Any) -> None:
    for whole, part in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        whole[rows] = part
