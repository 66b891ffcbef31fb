"""Cached sampling: a stack's own layers, run so that each activation is computed once."""

from collections import defaultdict
from typing import Any, NamedTuple

import keras
from keras import ops

from kerasgen.backend import Tensor, scan
from kerasgen.backend.kernels import join, pad
from kerasgen.layers.stepper import Stepper
from kerasgen.models.pixel_model.pixel_outputs import draw
from kerasgen.models.pixel_model.pixel_stacks import Biases, PixelStack, row_reach


class Canvas(NamedTuple):
    """What decides each value: arrays of `(batch, height, width, colours)`, or parts of them."""

    uniform: Tensor  # The noise that draws it, if it is missing.
    known: Tensor  # Its int32 level otherwise.
    missing: Tensor

    def value(self, logits: Tensor, temperature: Tensor) -> Tensor:
        return ops.where(self.missing, draw(logits, self.uniform, temperature), self.known)


class CachedSampler:
    """Scans the rows and, within each, the pixels. Make it inside the compiled function."""

    def __init__(self, stack: PixelStack, temperature: Tensor, keep_logits: bool = False) -> None:
        self.stack, self.temperature, self.keep_logits = stack, temperature, keep_logits
        self.layers = {layer.name: layer for layer in stack.causal_layers()}
        self.steppers: dict[str, Stepper] = {n: layer.stepper() for n, layer in self.layers.items()}

    def __call__(self, canvas: Canvas, biases: Biases) -> list[Tensor]:
        """The levels and, with `keep_logits`, the logits that they were drawn from."""
        batch, height, width, _ = ops.shape(canvas.uniform)
        rows = {name: stepper.first_rows(batch, width) for name, stepper in self.steppers.items()}
        vertical = {
            layer.name: ops.zeros(
                (batch, row_reach(layer)[0], width, layer.kernel.shape[2]),
                layer.compute_dtype,
            )
            for layer in self.stack.row_layers()
        }
        above = ops.zeros((batch, 1, width, self.stack.features), "float32")
        by_row = {
            name: ops.swapaxes(ops.broadcast_to(bias, (batch, height, *bias.shape[2:])), 0, 1)
            for name, bias in biases.items()
        }
        canvas = Canvas(*(ops.transpose(x, (1, 2, 0, 3)) for x in canvas))
        _, results = scan(self._row, (rows, vertical, above), (canvas, by_row))
        return [ops.moveaxis(result, 2, 0) for result in results]

    def _row(self, state: Any, inputs: Any) -> tuple[Any, list[Tensor]]:
        (rows, vertical, above), (canvas, biases) = state, inputs
        vertical = dict(vertical)

        def over_row(layer: keras.Layer, x: Tensor) -> Tensor:
            x = ops.concatenate([vertical[layer.name], ops.cast(x, layer.compute_dtype)], axis=1)
            vertical[layer.name], side = x[:, 1:], row_reach(layer)[1]
            return layer(pad(x, ((0, 0), (0, 0), (side, side), (0, 0))))

        biases = self.stack.from_above(above, {n: b[:, None] for n, b in biases.items()}, over_row)
        blank = ops.zeros_like(canvas.uniform[..., :1])
        columns, left = {}, {}
        for name, stepper in self.steppers.items():
            bias = (
                ops.swapaxes(ops.cast(biases[name][:, 0], "float32"), 0, 1) if name in biases else 0
            )
            columns[name], left[name] = stepper.start_row(rows[name], blank + bias)
        _, (results, records) = scan(self._pixel, left, (canvas, columns))
        rows = {name: s.end_row(rows[name], records[name]) for name, s in self.steppers.items()}
        above = ops.swapaxes(self.stack.encode(results[0]), 0, 1)[:, None]
        return (rows, vertical, above), results

    def _pixel(self, left: Any, inputs: Any) -> tuple[Any, Any]:
        (canvas, columns), stack = inputs, self.stack
        seen: dict[str, list[Tensor]] = defaultdict(list)
        notes: dict[str, list[Any]] = defaultdict(list)

        def apply(layer: keras.Layer, x: Tensor) -> Tensor:
            name = layer.name
            if not _reads_image(layer):
                seen[name].append(x)
                x = join(seen[name])
            output, note = self.steppers[name].step(columns[name], left[name], x, len(notes[name]))
            notes[name].append(note)
            return output

        colours = stack.spec.colours
        # Mask A hides the colours that are still to be drawn, so any levels can stand in for them.
        values = [canvas.known[:, c : c + 1] for c in range(colours)]
        x, logits = stack.encode(canvas.known), []
        from_left = stack.from_left(x, apply)
        is_shared = from_left is None or colours == 1
        shares = [from_left] * colours if is_shared else ops.split(from_left, colours, -1)
        for c in range(colours):
            logits.append(stack.spec.output.logits(stack.outputs(x, shares[c], apply)))
            spot = Canvas(*(part[:, c : c + 1] for part in canvas))
            values[c] = spot.value(logits[c], self.temperature)
            x = stack.encode(join(values))
        ends = {
            name: stepper.end_pixel(left[name], join(seen[name] or [x]), notes[name])
            for name, stepper in self.steppers.items()
        }
        results = [join(values)] + ([ops.concatenate(logits, axis=1)] if self.keep_logits else [])
        left, records = ({name: end[i] for name, end in ends.items()} for i in (0, 1))
        return left, (results, records)


def _reads_image(layer: keras.Layer) -> bool:
    return getattr(layer, "mask", None) == "A"
