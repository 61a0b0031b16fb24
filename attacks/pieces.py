"""Compiles a function in pieces, cut at its calls of the model, so that attacks share those.

XLA compiles a called function anew inside every program. For a deep model that takes several
times as long as all the rest of an attack.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Var, jaxpr_as_fun

_one_at_a_time = threading.Lock()  # Or each core's thread would make, and compile, its own pieces.


class _Piece(NamedTuple):
    run: Callable[..., Sequence]
    inputs: Sequence
    outputs: Sequence


def in_pieces(jitted: Any, *examples: Any) -> Callable:
    """`jitted` for arguments like the `examples`, with each `logits_of` as a program of its own.

    So is each half of its gradient. Such a call inside a loop or another `jit` is not cut out.
    """
    with _one_at_a_time:
        traced = jitted.trace(*examples)
        whole, pieces = traced.jaxpr, _pieces(traced.jaxpr)
    structure = jax.tree.structure(traced.out_info)

    def run(*arguments: Any) -> Any:
        given = [*whole.consts, *jax.tree.leaves(arguments)]
        values = dict(zip([*whole.jaxpr.constvars, *whole.jaxpr.invars], given, strict=True))

        def read(atoms: Sequence) -> list:
            return [values[atom] if isinstance(atom, Var) else atom.val for atom in atoms]

        for piece in pieces:
            values.update(zip(piece.outputs, piece.run(*read(piece.inputs)), strict=True))
        return jax.tree.unflatten(structure, read(whole.jaxpr.outvars))

    return run


@functools.lru_cache(maxsize=64)
def _pieces(whole: ClosedJaxpr) -> list[_Piece]:
    """It works from the end, to leave out whatever no later piece reads."""
    wanted, pieces = _variables(whole.jaxpr.outvars), []
    for is_model, group in itertools.groupby(reversed(whole.eqns), _calls_the_model):
        later, needed = dict(wanted), []
        for equation in group:
            if equation.effects or any(each in wanted for each in equation.outvars):
                wanted |= _variables(equation.invars)
                needed.append(equation)
        if is_model:
            pieces += [_Piece(_compiled(x.params["jaxpr"]), x.invars, x.outvars) for x in needed]
        elif needed:
            pieces.append(_between(whole, needed[::-1], later))
    return pieces[::-1]


def _between(whole: ClosedJaxpr, equations: list[JaxprEqn], wanted: dict[Var, None]) -> _Piece:
    """The piece that runs `equations`, and gives those of their results that are `wanted`."""
    made = _variables([each for equation in equations for each in equation.outvars])
    read = _variables([each for equation in equations for each in equation.invars])
    inputs, outputs = [x for x in read if x not in made], [x for x in made if x in wanted]
    names = whole.jaxpr.debug_info.with_unknown_names()
    part = whole.jaxpr.replace(
        constvars=[], invars=inputs, outvars=outputs, eqns=equations, debug_info=names
    )
    # Not `_compiled`: these would push the shared models out of its cache.
    return _Piece(jax.jit(jaxpr_as_fun(ClosedJaxpr(part, ()))), inputs, outputs)


@functools.lru_cache(maxsize=64)
def _compiled(jaxpr: ClosedJaxpr) -> Callable[..., Sequence]:
    return jax.jit(jaxpr_as_fun(jaxpr))


def _calls_the_model(equation: JaxprEqn) -> bool:
    return equation.params.get("name") == "logits_of" and "jaxpr" in equation.params


def _variables(atoms: Sequence) -> dict[Var, None]:
    """As a set that keeps its order, on which the compilation cache depends."""
    return dict.fromkeys(atom for atom in atoms if isinstance(atom, Var))
