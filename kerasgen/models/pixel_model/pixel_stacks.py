"""The autoregressive image networks.

Each is written once, against an `apply(layer, x)` that runs a causal layer. Training applies it
to whole images, and `pixel_cache` to one value at a time.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasgen.backend import Tensor
from kerasgen.backend.internals import children
from kerasgen.backend.kernels import cast, gated, join, pad
from kerasgen.layers.lstm import DiagonalBiLSTM, RowLSTM
from kerasgen.layers.masked_conv import MaskedConv2D, halves
from kerasgen.layers.module import Module, project
from kerasgen.models.pixel_model.pixel_outputs import LogisticMixture, Softmax

type Apply = Callable[[Any, Tensor], Tensor]
# What conditions each layer, by the layer's name. It is added before the non-linearity.
type Biases = dict[str, Tensor]

_CODE_DEPTH = 32
_DILATIONS = (1, 2, 4)  # They widen the vertical stack's view, and its stem leaves no gaps.
_LABEL_GAIN = 4.0  # The label table starts at zero, and would otherwise take long to matter.


@dataclass(frozen=True)
class PixelSpec:
    """What every stack is built from."""

    colours: int
    output: Softmax | LogisticMixture
    categorical: bool
    num_classes: int | None
    width: int
    num_layers: int


class PixelStack(Module):
    """Maps int32 levels, `(batch, height, width, colours)`, to each value's distribution."""

    stem: MaskedConv2D

    def __init__(self, spec: PixelSpec, name: str) -> None:
        super().__init__(name)
        self.spec = spec
        self.codes = None
        if spec.categorical:
            normal = keras.initializers.RandomNormal(stddev=0.5)
            shape = (spec.output.levels, _CODE_DEPTH, normal)
            self.codes = self.child(keras.layers.Embedding, "codes", (), *shape)
        self.features = spec.colours * (_CODE_DEPTH if spec.categorical else 1)

    def finish(self, width: int, conditioned: list[Any]) -> None:
        """Add the output layers on `width` features, and biases for the `conditioned` layers."""
        spec = self.spec
        # The first pixel sees nothing, so with zero biases no gradient would pass its ReLUs.
        self.stem.bias.assign(np.linspace(-0.1, 0.1, self.stem.filters))
        self.hidden = self.masked("hidden", width, width)
        self.head = self.masked("head", width, spec.colours * spec.output.size, zero=True)
        self.linear = None
        if isinstance(spec.output, LogisticMixture):
            # Most of a mean is a linear function of the neighbours, which needs full precision.
            self.linear = self.masked(
                "linear_head", self.features, spec.colours, 5, "A", zero=True, dtype="float32"
            )
        self.bias_widths = {layer.name: layer.filters for layer in conditioned}
        self.bias_width = sum(self.bias_widths.values())
        self.labels = (
            self.label_table(spec.num_classes, self.bias_width) if spec.num_classes else None
        )

    def masked(
        self,
        name: str,
        inputs: int,
        outputs: int,
        size: Any = 1,
        mask: str = "B",
        zero: bool = False,
        **kwargs: Any,
    ) -> MaskedConv2D:
        kwargs = {"colours": self.spec.colours, **kwargs}
        kwargs["kernel_initializer"] = "zeros" if zero else "lecun_uniform"
        return self.child(MaskedConv2D, name, (None, None, inputs), outputs, size, mask, **kwargs)

    def call(self, values: Tensor, labels: Tensor = None, context: Tensor = None) -> Tensor:
        """Float32 outputs, `(batch, height, width, colours, output.size)`."""

        def over_rows(layer: Any, x: Tensor) -> Tensor:
            above, side = row_reach(layer)
            return layer(pad(x, ((0, 0), (above, 0), (side, side), (0, 0))))

        x = self.encode(values)
        shifted = pad(x, ((0, 0), (1, 0), (0, 0), (0, 0)))[:, :-1]
        biases = self.from_above(shifted, self.biases(labels, context), over_rows)

        def apply(layer: Any, x: Tensor) -> Tensor:
            return layer(x, biases.get(layer.name))

        return self.outputs(x, self.from_left(x, apply), apply)

    def causal_layers(self) -> list[Any]:
        """The layers that `apply` is given, outside `from_above`."""
        return [layer for layer in children(self) if hasattr(layer, "stepper")]

    def row_layers(self) -> list[Any]:
        """The convolutions that `apply` is given in `from_above`."""
        return [layer for layer in children(self) if isinstance(layer, keras.layers.Conv2D)]

    def encode(self, values: Tensor) -> Tensor:
        """Levels, `(..., colours)`, as float32 features in the order of the colours."""
        if self.codes is None:
            return ops.cast(values, "float32") * (2 / (self.spec.output.levels - 1)) - 1
        codes = ops.cast(self.codes(ops.maximum(values, 0)), "float32")
        return join(ops.unstack(codes, self.spec.colours, axis=-2))

    def biases(self, labels: Tensor, context: Tensor) -> Biases:
        """From labels and a `context`, `(batch, height, width, bias_width)`, if there are any."""
        terms = [] if context is None else [context]
        if self.labels is not None:
            terms.append(_LABEL_GAIN * self.labels(labels)[:, None, None])
        if not terms:
            return {}
        total: Tensor = sum(terms)
        edges = itertools.accumulate(self.bias_widths.values(), initial=0)
        spans = zip(self.bias_widths, itertools.pairwise(edges), strict=True)
        return {name: total[..., start:end] for name, (start, end) in spans}

    def from_above(self, rows_above: Tensor, biases: Biases, apply: Apply) -> Biases:
        """The part that needs only the rows above, and so runs once per row."""
        return biases

    def from_left(self, x: Tensor, apply: Apply) -> Tensor:
        """The part that needs no colour of this pixel, and so runs once per pixel."""
        return None

    def body(self, x: Tensor, from_left: Tensor, apply: Apply) -> Tensor:
        """The part that runs once per colour."""
        raise NotImplementedError

    def outputs(self, x: Tensor, from_left: Tensor, apply: Apply) -> Tensor:
        hidden = apply(self.hidden, ops.relu(self.body(x, from_left, apply)))
        flat = cast(apply(self.head, ops.relu(hidden)), "float32")
        size = self.spec.output.size
        outputs = ops.reshape(flat, (-1, *flat.shape[1:-1], flat.shape[-1] // size, size))
        if self.linear is None:
            return outputs
        means = 0.25 * outputs[..., : size // 3] + apply(self.linear, x)[..., None]
        return join([means, outputs[..., size // 3 :]])


class ResidualPixelStack(PixelStack):
    """The paper's PixelCNN: a 7 x 7 mask A, then bottleneck blocks around a 3 x 3 mask B."""

    def __init__(self, spec: PixelSpec, name: str) -> None:
        super().__init__(spec, name)
        width, layers = spec.width, range(spec.num_layers)
        self.stem = self.masked("stem", self.features, 2 * width, 7, "A")
        self.narrows = [self.masked(f"narrow_{i}", 2 * width, width) for i in layers]
        self.convs = [self.masked(f"conv_{i}", width, width, 3) for i in layers]
        self.widens = [self.masked(f"widen_{i}", width, 2 * width) for i in layers]
        self.finish(2 * width, self.convs)

    def body(self, x: Tensor, from_left: Tensor, apply: Apply) -> Tensor:
        x = apply(self.stem, x)
        for block in zip(self.narrows, self.convs, self.widens, strict=True):
            update = x
            for layer in block:
                update = apply(layer, ops.relu(update))
            x = x + update
        return x


class RecurrentPixelStack(PixelStack):
    """PixelRNN: a 7 x 7 mask A, then LSTMs with residual connections and skips to the output."""

    def __init__(self, spec: PixelSpec, cell: str, name: str) -> None:
        super().__init__(spec, name)
        width, layers = spec.width, range(spec.num_layers)
        kind = RowLSTM if cell == "row" else DiagonalBiLSTM
        self.stem = self.masked("stem", self.features, 2 * width, 7, "A")
        self.lstms = [
            self.child(kind, f"lstm_{i}", (None, None, 2 * width), width, colours=spec.colours)
            for i in layers
        ]
        self.mixes = [self.masked(f"mix_{i}", width, 4 * width, parts=2) for i in layers]
        self.corner = None
        if cell == "diagonal":
            self.corner = self.dense(
                "corner_stem", self.features, 2 * width, zero=True, use_bias=False
            )
        self.finish(2 * width, self.lstms)

    def from_above(self, rows_above: Tensor, biases: Biases, apply: Apply) -> Biases:
        if self.corner is None:
            return biases
        # Mask A hides a row's last pixel from the whole row, so no sweep could bring it down.
        return {**biases, self.stem.name: self.corner(rows_above[:, :, -1:])}

    def body(self, x: Tensor, from_left: Tensor, apply: Apply) -> Tensor:
        x, skips = apply(self.stem, x), 0
        for lstm, mix in zip(self.lstms, self.mixes, strict=True):
            residual, skip = halves(apply(mix, apply(lstm, x)))
            x, skips = x + residual, skips + skip
        return x + skips


class GatedPixelStack(PixelStack):
    """Gated PixelCNN (van den Oord et al. 2016b): a vertical and a horizontal stack.

    The stacks see earlier pixels only, at full width. The order of the colours within a pixel is
    left to the output layers.
    """

    def __init__(self, spec: PixelSpec, name: str) -> None:
        super().__init__(spec, name)
        width, layers = spec.width, range(spec.num_layers)
        self.vertical_stem = self.conv2d(
            "vertical_stem", self.features, width, (4, 7), padding="valid"
        )
        self.verticals = [
            self.conv2d(
                f"vertical_{i}",
                width,
                2 * width,
                (2, 3),
                padding="valid",
                dilation_rate=_DILATIONS[i % len(_DILATIONS)],
            )
            for i in layers
        ]
        self.links = [self.dense(f"link_{i}", width, 2 * width, use_bias=False) for i in layers]
        self.stem = self.masked("stem", self.features, width, (1, 7), "A", colours=1)
        self.horizontals = [
            self.masked(f"horizontal_{i}", width, 2 * width, (1, 3), colours=1) for i in layers
        ]
        self.mixes = [self.masked(f"mix_{i}", width, width, colours=1) for i in layers]
        self.spread = self.masked("spread", width, spec.colours * width, colours=1)
        self.colour_stem = None
        if spec.colours > 1:
            # Each colour is told how the earlier ones differ from their neighbours.
            self.colour_stem = self.masked(
                "colour_stem", self.features, spec.colours * width, 3, "A"
            )
        self.finish(spec.colours * width, [*self.verticals, *self.horizontals])

    def from_above(self, rows_above: Tensor, biases: Biases, apply: Apply) -> Biases:
        x, linked = apply(self.vertical_stem, rows_above), {}
        for vertical, link, horizontal in zip(
            self.verticals, self.links, self.horizontals, strict=True
        ):
            x = x + gated(*halves(apply(vertical, x) + biases.get(vertical.name, 0)))
            linked[horizontal.name] = project(link, x) + biases.get(horizontal.name, 0)
        return linked

    def from_left(self, x: Tensor, apply: Apply) -> Tensor:
        x = apply(self.stem, x)
        for horizontal, mix in zip(self.horizontals, self.mixes, strict=True):
            x = x + apply(mix, gated(*halves(apply(horizontal, x))))
        return apply(self.spread, x)

    def body(self, x: Tensor, from_left: Tensor, apply: Apply) -> Tensor:
        return from_left if self.colour_stem is None else from_left + 4 * apply(self.colour_stem, x)


def row_reach(conv: keras.layers.Conv2D) -> tuple[int, int]:
    """How many rows above, and columns to each side, a vertical convolution reads."""
    (height, width), (dilation, _) = conv.kernel_size, conv.dilation_rate
    return (height - 1) * dilation, width // 2 * dilation
