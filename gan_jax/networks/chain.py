"""`Chain`, the Flax module that runs a table of `Unit`s.

Networks are data because four things read them besides the forward pass: the padding of odd sizes, the PyTorch
names of import and export, the names of NCE taps, and the pass that takes a huge picture one unit at a time.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from gan_jax.networks import convolution, layers

Tree = dict[str, Any]

_SCALES = {"strided": 0.5, "blur": 0.5, "fold": 0.5, "transposed": 2, "bilinear": 2, "nearest": 2, "subpixel": 2}


@dataclasses.dataclass(frozen=True)
class Unit:
    """One local operation, then a norm, a residual sum and an activation, each optional.

    `op` with weights: conv, strided, transposed, subpixel (conv, then depth to space), project (a latent to a 4x4
    map), score (a 4x4 map to one position). Without: blur, bilinear, nearest, fold, same.
    """

    name: str
    op: str
    features: int = 0
    kernel: tuple[int, int] = (3, 3)
    padding: str = "constant"
    bias: bool = True
    norm: str = "none"
    activation: str = "none"
    init: str = "normal"
    spectral: bool = False
    concat: str = ""  # the unit whose output goes in front of this one's input
    add: str = ""  # the unit whose output is added after the norm
    tap: str = ""  # what PatchNCE may read under this unit's name: "output", "raw" (before the norm) or "padded"

    @property
    def scale(self) -> float:
        return _SCALES.get(self.op, 1)


def normal(key: Array, shape: Sequence[int], std: float) -> Array:
    """Drawn flat, as a draw with four axes takes four times as long to compile."""
    return std * jax.random.normal(key, (math.prod(shape),)).reshape(shape)


def initializer(kind: str) -> Any:
    """Untruncated normal weights, as in PyTorch. `xavier` has CUT's gain of 0.02."""

    def draw(key: Array, shape: Sequence[int], dtype: Any = None) -> Array:
        fan_in, fan_out = (math.prod(shape[:-2]) * n for n in shape[-2:])
        stds = {"normal": 0.02, "xavier": 0.02 * math.sqrt(2 / (fan_in + fan_out)), "lecun": fan_in**-0.5}
        return normal(key, shape, stds[kind])

    return draw


@functools.partial(jax.jit, static_argnums=(0, 1))  # so that like units are traced and differentiated once
def _operate(op: str, padding: str, x: Array, kernel: Any, bias: Array | None, extent: Array | None) -> Array:
    kernel = None if kernel is None else kernel.astype(x.dtype)
    match op:
        case "conv" | "strided" | "subpixel":
            x = convolution.convolve(x, kernel, 2 if op == "strided" else 1, padding, extent)
        case "transposed":
            x = convolution.convolve_up(x, kernel, extent)
        case "project":
            x = jnp.einsum("bi,hwio->bhwo", x, kernel)
        case "score":
            x = jnp.einsum("bhwi,hwio->bo", x, kernel)[:, None, None]
        case "blur":
            x = layers.blur_down(x, extent)
        case "bilinear":
            x = layers.bilinear_up(x, extent)
        case "nearest":
            x = layers.unfold(jnp.tile(x, 4))
        case "fold":
            x = layers.fold(x)
    x = x if bias is None else x + bias.astype(x.dtype)
    return layers.unfold(x) if op == "subpixel" else x


class Operation(nn.Module):
    """The local half of a unit: each output depends on a few neighbouring positions."""

    unit: Unit

    @nn.compact
    def __call__(self, x: Array, extent: Array | None = None) -> Array:
        unit, kernel, bias = self.unit, None, None
        if unit.features:
            outputs = unit.features * (4 if unit.op == "subpixel" else 1)
            kernel = self.param("kernel", initializer(unit.init), (*unit.kernel, x.shape[-1], outputs))
            if unit.bias:
                bias = self.param("bias", nn.initializers.zeros, (outputs,))
            if unit.norm == "instance" and unit.tap != "raw":
                bias = None  # the norm cancels it; it exists only for the published checkpoint layouts
            if unit.spectral:
                u = self.variable("stats", "u", lambda: jax.random.normal(self.make_rng("params"), (outputs,)))
                kernel, u.value = layers.spectral_norm(kernel, u.value)
        with layers.products_in(x.dtype):
            return _operate(unit.op, unit.padding, x, kernel, bias, extent)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _finish(activation: str, dtype: Any, x: Array, moments: Any, affine: Any, residual: Array | None) -> Array:
    x = x.astype(jnp.float32) if moments is None else layers.normalise(x, *moments, *affine)
    x = x if residual is None else x + residual
    return layers.ACTIVATIONS[activation](x.astype(dtype))


_moments = jax.jit(layers.moments, static_argnums=1)


class Finish(nn.Module):
    """The other half: norm, residual sum, activation. Given the norm's `moments`, it works position by position."""

    unit: Unit
    dtype: Any
    momentum: float | None = None  # how batch norm updates its statistics; None uses the stored ones

    @nn.compact
    def __call__(self, x: Array, residual: Array | None, moments: tuple[Array, Array] | None) -> Array:
        affine: tuple[Array, ...] = ()
        if self.unit.norm == "batch":
            shape = (x.shape[-1],)
            scale = self.param("scale", lambda key: 1 + 0.02 * jax.random.normal(key, shape))
            affine = scale, self.param("offset", nn.initializers.zeros, shape)
            mean = self.variable("stats", "mean", jnp.zeros, shape)
            variance = self.variable("stats", "variance", jnp.ones, shape)
            moments = mean.value, variance.value
            if self.momentum is not None:
                moments = _moments(x, (0, 1, 2))
                for stored, seen in zip((mean, variance), moments, strict=True):
                    stored.value = self.momentum * stored.value + (1 - self.momentum) * seen.reshape(shape)
        return _finish(self.unit.activation, self.dtype, x, moments, affine, residual)


class Result(NamedTuple):
    output: Array
    taps: dict[str, Array]
    stats: Tree


class Chain(nn.Module):
    """Runs `units` in order, with activations in `dtype` and the last output in float32."""

    units: tuple[Unit, ...]
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        x: Array,
        extent: Array | None = None,
        momentum: float | None = None,
        taps: Sequence[str] = (),
        only_taps: bool = False,
    ) -> tuple[Array, dict[str, Array]]:
        x = x.astype(self.dtype)
        outputs: dict[str, Array] = {}
        tapped = {}
        for unit in self.units:
            x = jnp.concatenate([outputs[unit.concat], x], -1) if unit.concat else x
            raw = Operation(unit, name=unit.name)(x, extent)
            extent = None if extent is None else extent * raw.shape[1] // x.shape[1]
            moments = None
            if unit.norm == "instance":
                moments = _moments(raw, (1, 2), None if extent is None else layers.inside(raw, extent))
            finish = Finish(unit, self.dtype_after(unit), momentum, name=f"{unit.name}_norm")
            x = outputs[unit.name] = finish(raw, outputs.get(unit.add), moments)
            if unit.name in taps:
                tapped[unit.name] = layers.pad(x, (3, 3), "reflect") if unit.tap == "padded" else x
                tapped[unit.name] = raw if unit.tap == "raw" else tapped[unit.name]
                if only_taps and len(tapped) == len(taps):
                    break
        return x, tapped

    @nn.nowrap
    def dtype_after(self, unit: Unit) -> Any:
        return jnp.float32 if unit == self.units[-1] else self.dtype

    @nn.nowrap
    def run(self, params: Tree, stats: Tree, x: Array, momentum: float | None = 0.9, **options: Any) -> Result:
        """A forward pass in training mode or, with `momentum=None`, with the stored statistics."""
        variables = {"params": params, "stats": stats}
        (output, taps), changed = self.apply(variables, x, momentum=momentum, mutable="stats", **options)
        return Result(output, taps, changed["stats"])

    @property
    def multiple(self) -> int:
        """The number that both sides of an input picture must be a multiple of."""
        return round(1 / min(math.prod(unit.scale for unit in self.units[:n]) for n in range(len(self.units))))

    @property
    def tap_names(self) -> list[str]:
        return [unit.name for unit in self.units if unit.tap]
