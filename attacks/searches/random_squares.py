"""The Square attack's search (Andriushchenko et al., 2020), which needs no gradient."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

import threefry
from attacks.balls import Ball, project
from attacks.objectives import Progress
from attacks.searches.protocol import Query, SearchState
from attacks.trees import select

REFERENCE_STEPS = 10_000
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)  # Of the area, in REFERENCE_STEPS.
_TILES = 5  # Along the shorter side, at the start of a search in L2.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RandomSquares:
    """Square's Search: repaints ever smaller random squares, and keeps those that gain.

    It is for the L-infinity norm, and starts from vertical stripes.

    Attributes:
      steps: over how many steps the schedule of sizes is stretched: usually a run's length.
      first_area: the first squares' area, as a share of the image's.
    """

    steps: Array | int
    first_area: Array | float = 0.8

    def start(self, key: Array, ball: Ball, clean: Array) -> SearchState:
        """Starts with a random pattern at the full budget."""
        delta = project(ball, clean, self._first(key, ball, clean))
        return SearchState(delta, (jnp.zeros((), int), jnp.array(-jnp.inf, clean.dtype), delta))

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        """Queries the current perturbation, and paints a new square on the best so far."""
        seen, (taken, best_value, best) = query(state.delta), state.memory
        best_value, best = select(
            seen.value > best_value, (seen.value, state.delta), (best_value, best)
        )
        halvings = jnp.sum(taken * (REFERENCE_STEPS / self.steps) > jnp.array(_HALVINGS))
        side = jnp.round(jnp.sqrt(self.first_area * 0.5**halvings * clean[..., 0].size))
        delta = project(ball, clean, self._painted(key, ball, best, side))
        return SearchState(delta, (taken + 1, best_value, best)), seen

    def _first(self, key: Array, ball: Ball, clean: Array) -> Array:
        stripes = threefry.rademacher(key, clean.shape[1:], dtype=clean.dtype)
        return jnp.broadcast_to(ball.radius * stripes, clean.shape)

    def _painted(self, key: Array, ball: Ball, best: Array, side: Array) -> Array:
        draws, side = threefry.uniform(key, (3 + best.shape[-1],)), _fitted(side, 1, best)
        window = _inside(_from_corner(draws[:2], side, best), side)
        signs = jnp.where(draws[3:] < 0.5, -1, 1)
        # A square that would change nothing gets another colour, or its query would be wasted.
        unchanged = jnp.all(best * signs >= 0, where=window)
        channel = jnp.arange(len(signs)) == (draws[2] * len(signs)).astype(int)
        signs = jnp.where(unchanged & channel, -signs, signs)
        return jnp.where(window, ball.radius * signs, best)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RandomSquaresL2(RandomSquares):
    """Square's Search in the L2 norm: moves the mass of one random square into another.

    What it paints is a peak beside a trough, with a random sign in each channel.
    """

    def _first(self, key: Array, ball: Ball, clean: Array) -> Array:
        (height, width, channels), side = clean.shape, max(min(clean.shape[:2]) // _TILES, 2)
        counts, (turn_key, sign_key) = (height // side, width // side), threefry.split(key)
        tile = _peak_and_trough((jnp.arange(side)[:, None, None], jnp.arange(side)[:, None]), side)
        turned = threefry.bernoulli(turn_key, shape=(*counts, 1, 1, 1))
        signs = threefry.rademacher(sign_key, (*counts, 1, 1, channels), clean.dtype)
        tiles = (jnp.where(turned, tile.swapaxes(0, 1), tile) * signs).swapaxes(1, 2)
        spare = [(n % side // 2, n % side - n % side // 2) for n in (height, width)]
        tiled = jnp.pad(tiles.reshape(counts[0] * side, -1, channels), [*spare, (0, 0)])
        return ball.radius * ball.steepest(tiled)

    def _painted(self, key: Array, ball: Ball, best: Array, side: Array) -> Array:
        draws, side = (
            threefry.uniform(key, (5 + best.shape[-1],)),
            _fitted(side // 2 * 2 + 1, 3, best),
        )
        rows, columns = _from_corner(draws[:2], side, best)
        gaining = _inside((rows, columns), side)
        changed = gaining | _inside(_from_corner(draws[2:4], side, best), side)
        pattern = _peak_and_trough(select(draws[4] < 0.5, *_both_ways(rows, columns)), side)
        fresh = _unit(pattern * jnp.where(draws[5:] < 0.5, -1, 1) + _unit(best * gaining))
        unspent = jnp.maximum(ball.radius**2 - jnp.sum(best**2), 0)
        mass = jnp.sqrt(unspent / best.shape[-1] + jnp.sum(best**2, where=changed))
        return ball.radius * ball.steepest(jnp.where(changed, mass * fresh, best))


# Each pixel's row and column within a square, broadcasting to [H, W, 1].
_Place = tuple[Array, Array]


def _fitted(side: Array, least: int, image: Array) -> Array:
    return jnp.clip(side, least, min(image.shape[:2]))


def _from_corner(draws: Array, side: Array, image: Array) -> _Place:
    rows, columns = (
        jnp.arange(length) - jnp.floor(at * (length - side + 1))
        for at, length in zip(draws, image.shape[:2], strict=True)
    )
    return rows[:, None, None], columns[:, None]


def _inside(place: _Place, side: Array | int) -> Array:
    rows, columns = place
    return (rows >= 0) & (rows < side) & (columns >= 0) & (columns < side)


def _both_ways(rows: Array, columns: Array) -> tuple[_Place, _Place]:
    rows, columns = jnp.broadcast_arrays(rows, columns)
    return (rows, columns), (columns, rows)


def _peak_and_trough(place: _Place, side: Array | int) -> Array:
    """The paper's eta, of length 1: each half of a square falls off in rings from its middle."""
    (rows, columns), upper = place, side // 2
    is_upper, inside = rows < upper, _inside(place, side)
    middle = jnp.where(is_upper, upper // 2, upper + (side - upper) // 2)
    ring = jnp.maximum(jnp.abs(rows - middle), jnp.abs(columns - side // 2)).astype(int)
    sums = jnp.cumulative_sum(1 / jnp.arange(1, max(ring.shape) + 2) ** 2, include_initial=True)
    height = jnp.where(inside, sums[jnp.asarray(side, int) // 2 + 1] - sums[ring], 0)
    return _unit(_unit(height * is_upper) - _unit(height * ~is_upper))


def _unit(planes: Array) -> Array:
    """[H, W, C] with each channel scaled to length 1, or left at 0."""
    return planes / (jnp.linalg.vector_norm(planes, axis=(0, 1)) + 1e-12)
