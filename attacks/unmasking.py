"""Gives any JAX function a gradient that an attack can follow (BPDA: Athalye et al., 2018)."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.tree_util import Partial

from attacks.trees import as_pytree

_ROUNDINGS = ("round", "floor", "ceil")


def takes_a_key(function: Callable) -> bool:
    """Whether `function` needs two arguments, (key, values), and so draws random numbers."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return False
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) == 2


def differentiable(function: Callable, stand_in: Callable[[Array], Array] = jnp.asarray) -> Partial:
    """A function of (key, values) that equals `function`, but whose gradient is not masked.

    The gradient passes straight through `round`, `floor` and `ceil`, and is 0 where it would be NaN
    or infinite. If none is left, or JAX cannot take one, it is that of `stand_in`.

    Args:
      function: of (values), or of (key, values) if it is random.
      stand_in: a smooth function of the values with the same output shape; by default the identity.
    """
    keyed = as_pytree(function) if takes_a_key(function) else Partial(_keyless, as_pytree(function))
    return Partial(_differentiable, keyed, as_pytree(stand_in))


def _keyless(function: Callable, key: Array | None, values: Array) -> Array:
    return function(values)


def _differentiable(function: Partial, stand_in: Partial, key: Array, values: Array) -> Array:
    @jax.custom_vjp
    def exact(function: Partial, stand_in: Partial, key: Array, values: Array) -> Array:
        return jnp.asarray(function(key, values), values.dtype)

    exact.defvjp(lambda *arguments: (exact(*arguments), arguments), _pull_back)
    return exact(function, stand_in, key, values)


def _pull_back(arguments: tuple, cotangent: Array) -> tuple[None, None, None, Array]:
    function, stand_in, key, values = arguments
    traced = jax.make_jaxpr(lambda x: jnp.asarray(function(key, x), x.dtype))(values)
    try:
        (own,) = jax.vjp(lambda x: _without_rounding(traced, [x])[0], values)[1](cotangent)
    except (ValueError, NotImplementedError):  # Such as a callback, or a `while_loop`.
        own = jnp.zeros_like(values)
    own = jnp.where(jnp.isfinite(own), own, 0)
    (substitute,) = jax.vjp(stand_in, values)[1](cotangent)
    return None, None, None, jnp.where(own.any(), own, substitute)


def _without_rounding(traced: core.ClosedJaxpr, arguments: Sequence[Any]) -> list[Any]:
    """Evaluates a traced function, with the identity's gradient for each of its roundings."""
    jaxpr = traced.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [each.val if isinstance(each, core.Literal) else known[each] for each in variables]

    for step in jaxpr.eqns:
        inputs, primitive = read(step.invars), step.primitive
        if primitive.name == "jit":
            outputs = _without_rounding(step.params["jaxpr"], inputs)
        else:
            result = primitive.bind(*inputs, **primitive.get_bind_params(step.params))
            outputs = result if primitive.multiple_results else [result]
        if primitive.name in _ROUNDINGS:
            outputs = [outputs[0] + (inputs[0] - jax.lax.stop_gradient(inputs[0]))]
        known.update(zip(step.outvars, outputs, strict=True))
    return read(jaxpr.outvars)
