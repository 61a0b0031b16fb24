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
from attacks.trials import Subject, Trial

_step_all, _until_a_run_ends = jax.jit(step_all), jax.jit(until_a_run_ends)


def run_pool_from_python(pool: Pool, cut: bool = False) -> Found:
    """`run_pool` outside `jit`, with programs that do not depend on the number of images.

    If `cut`, each step runs in pieces, and its compiled model is one that all attacks share.
    """
    found, queue = pool.nothing_found(np.zeros), np.asarray(pool.queue)
    if not (count := np.count_nonzero(queue < len(pool.subjects.clean))):
        return found
    attack, keys = jax.device_put(pool.attack), pool.subjects.key
    everyone = jax.device_get(pool.subjects._replace(key=jax.random.key_data(keys)))

    def begun(places: np.ndarray, queries: Any) -> tuple[Subject, Trial]:
        some = _get(everyone, queue[places % count])
        some = some._replace(key=jax.random.wrap_key_data(some.key, impl=jax.random.key_impl(keys)))
        return some, _writable(_fresh(attack.search, attack.ball, some.key, some.clean, queries))

    places = np.arange(pool.size)  # By slot, in the queue.
    subjects, trials = begun(places, np.zeros(pool.size, int))
    advance: Any = _until_a_run_ends
    if cut:
        advance = in_pieces(_step_all, attack, subjects, trials, places < count)
    while (busy := places < count).any():
        trials, ended = advance(attack, subjects, trials, busy)
        if not (ended := np.asarray(ended)).any():
            continue
        trials = _writable(trials)
        finished = ended & trials.is_finished(pool.runs)
        _set(found, places[finished], _get(Found.by(trials), finished))
        places[finished] = places.max() + 1 + np.arange(finished.sum())
        if (ended & (places < count)).any():
            subjects, fresh = begun(places, trials.queries * ~finished)
            _set(trials, ended, _get(trials.restarted(fresh), ended))
            _set(trials, finished, _get(fresh, finished))
    return found


@jax.jit
def _fresh(search: Search, ball: Ball, keys: Array, clean: Array, queries: Array) -> Trial:
    return jax.vmap(functools.partial(Trial.fresh, search, ball))(keys, clean, queries)


def _writable[Tree](tree: Tree) -> Tree:
    return jax.tree.map(np.array, tree)


def _get[Tree](tree: Tree, rows: Any) -> Tree:
    return jax.tree.map(lambda whole: whole[rows], tree)


def _set(tree: Any, rows: Any, values: Any) -> None:
    for whole, part in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        whole[rows] = part
