"""Padding, resampling and normalisation as pure functions of NHWC arrays.

An `extent` is the true (height, width) of each picture in a batch whose arrays are larger, shape (b, 2). With it,
every function gives inside the extent what it would give for that picture alone. What lies outside is meaningless.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

EPSILON = 1e-5
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda x: x,
    "relu": jax.nn.relu,
    "leaky_relu": lambda x: jax.nn.leaky_relu(x, 0.2),
    "elu": jax.nn.elu,
    "tanh": jnp.tanh,
    "sigmoid": lambda x: 2 * jax.nn.sigmoid(x) - 1,  # stretched to the pictures' range
}


def products_in(dtype: Any) -> Any:
    """A context in which float32 products are exact, which on accelerators they otherwise are not."""
    return jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default")


def inside(x: Array, extent: Array) -> Array:
    """Which positions lie within the extent: (b, h, w, 1)."""
    rows, columns = (jnp.arange(x.shape[1 + axis]) < extent[:, axis, None] for axis in (0, 1))
    return (rows[:, :, None] & columns[:, None, :])[..., None]


def zero_outside(x: Array, extent: Array | None) -> Array:
    return x if extent is None else jnp.where(inside(x, extent), x, 0)


def _among_zeros(x: Array, axis: int, before: int, after: int, between: int = 0) -> Array:
    room = [(before, after, between) if n == axis else (0, 0, 0) for n in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), room)


def _pad_axis(x: Array, axis: int, amount: int, mode: str) -> Array:
    """A sum of three zero-padded parts, which fuses with the norm before it. `jnp.pad` would copy the map twice."""
    side, skip = x.shape[axis], int(mode == "reflect" and x.shape[axis] > 1)
    first, last = (jnp.flip(lax.slice_in_dim(x, at, at + amount, 1, axis), axis) for at in (skip, side - skip - amount))
    borders = _among_zeros(first, axis, 0, side + amount) + _among_zeros(last, axis, side + amount, 0)
    return _among_zeros(x, axis, amount, amount) + borders


def pad(x: Array, amounts: tuple[int, int], mode: str, extent: Array | None = None) -> Array:
    """Pads height and width on both sides. `mode` is reflect or, for an amount of one, edge."""
    if extent is None:
        return _pad_axis(_pad_axis(x, 1, amounts[0], mode), 2, amounts[1], mode)
    places = []
    for axis, amount in enumerate(amounts):
        index, last = jnp.arange(-amount, x.shape[1 + axis] + amount), extent[:, axis, None] - 1
        places.append(jnp.clip(last - jnp.abs(last - jnp.abs(index)) if mode == "reflect" else index, 0, last))
    return jax.vmap(lambda picture, rows, columns: picture[rows[:, None], columns])(x, *places)


def fold(x: Array) -> Array:
    """Space to depth: each 2x2 cell becomes one position with four times the channels."""
    b, h, w, c = x.shape
    return x.reshape(b, h // 2, 2, w // 2, 2, c).swapaxes(2, 3).reshape(b, h // 2, w // 2, 4 * c)


def unfold(x: Array) -> Array:
    """Depth to space, the inverse of `fold`."""
    b, h, w, c = x.shape
    return x.reshape(b, h, w, 2, 2, c // 4).swapaxes(2, 3).reshape(b, 2 * h, 2 * w, c // 4)


def blur_down(x: Array, extent: Array | None = None) -> Array:
    """CUT's antialiased halving (Zhang 2019): the filter [1, 2, 1] / 4 on each axis, at stride 2."""
    x = pad(x, (1, 1), "reflect", extent)
    for axis in (1, 2):
        before, at, after = (lax.slice_in_dim(x, i, x.shape[axis] - 2 + i, 2, axis) for i in range(3))
        x = 0.25 * (before + after) + 0.5 * at
    return x


def bilinear_up(x: Array, extent: Array | None = None) -> Array:
    """Doubles both sides, with half-pixel centres and clamped edges."""
    x = pad(x, (1, 1), "edge", extent)
    for axis in (1, 2):
        before, at, after = (lax.slice_in_dim(x, i, x.shape[axis] - 2 + i, 1, axis) for i in range(3))
        even, odd = 0.75 * at + 0.25 * before, 0.75 * at + 0.25 * after
        x = _among_zeros(even, axis, 0, 1, between=1) + _among_zeros(odd, axis, 1, 0, between=1)
    return x


def _by_rows(x: Array) -> bool:
    """Whether to sum each row first. Few pictures with few channels would otherwise leave most of a GPU idle."""
    return isinstance(x.shape[0], int) and x.shape[0] * x.shape[3] <= 1024 and x.shape[2] >= 32


def moments(x: Array, axes: tuple[int, ...], where: Array | None = None) -> tuple[Array, Array]:
    """Mean and biased variance in float32, from one pass over `x`."""
    x = x.astype(jnp.float32) if where is None else jnp.where(where, x.astype(jnp.float32), 0)
    count = math.prod(x.shape[axis] for axis in axes) if where is None else where.sum(axes, keepdims=True)
    if _by_rows(x):
        rows = jnp.stack(lax.optimization_barrier([term.sum(2, keepdims=True) for term in (x, x * x)]))
        mean, square = rows.sum([axis + 1 for axis in axes], keepdims=True) / count
    else:
        mean, square = (term.sum(axes, keepdims=True) / count for term in (x, x * x))
    return mean, jnp.maximum(square - mean * mean, 0)


def normalise(x: Array, mean: Array, variance: Array, scale: Array | float = 1.0, offset: Array | float = 0.0) -> Array:
    """One product and one sum, so that the gradient takes two sums over the map, and keeps no float32 copy of it."""
    gain = scale * lax.rsqrt(variance + EPSILON)
    shift = offset - mean * gain
    if _by_rows(x):  # a copy for each row, whose gradient is a sum over that row
        rows = (*x.shape[:2], 1, x.shape[3])
        gain, shift = lax.optimization_barrier((jnp.broadcast_to(gain, rows), jnp.broadcast_to(shift, rows)))
    return x.astype(jnp.float32) * gain + shift


def spectral_norm(kernel: Array, u: Array) -> tuple[Array, Array]:
    """One power iteration (Miyato et al. 2018): the kernel over its largest singular value, and the next `u`."""
    matrix = kernel.reshape(-1, kernel.shape[-1])
    v = matrix @ u
    v = lax.stop_gradient(v / (jnp.linalg.norm(v) + 1e-12))
    u = v @ matrix
    u = lax.stop_gradient(u / (jnp.linalg.norm(u) + 1e-12))
    return kernel / (v @ matrix @ u), u
