"""The default optimiser."""

import math
import re
from typing import Any

import keras
from keras import ops

from kerasgen.backend import Tensor, internals

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_MOMENTUM = 0.95
_ADAM_BETAS = (0.9, 0.98)
# The root mean square of a Muon update, about that of Adam's, so that one rate serves both.
_UPDATE_SIZE = 0.25


@keras.saving.register_keras_serializable("kerasgen")
class Muon(internals.Optimizer):
    """Muon (Jordan et al. 2024) on hidden kernels and Adam on the rest, with a linear warm-up.

    Unlike `keras.optimizers.Muon`, it also orthogonalises the updates of convolutions, which
    hold most of the weights here. Layers named `stem` or `head` and thin kernels get Adam.

    With `rough`, it orthogonalises in three rounds in place of five, and layers named `step` get
    Adam too. That suits small batches: beside them this work is large, and those layers, which
    see one vector for each example, have gradients of low rank.
    """

    def __init__(
        self,
        learning_rate: Any = 2e-3,
        warmup_steps: int = 50,
        weight_decay: float | None = 0.02,
        rough: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, weight_decay=weight_decay, **kwargs)
        self.warmup_steps, self.rough = warmup_steps, rough

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self.momenta = [self.add_variable_from_reference(v, "momentum") for v in variables]
        self.velocities = [
            None
            if _is_hidden_kernel(v, self.rough)
            else self.add_variable_from_reference(v, "velocity")
            for v in variables
        ]

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self.index_of(variable)
        momentum, velocity = self.momenta[index], self.velocities[index]
        gradient = ops.convert_to_tensor(gradient, sparse=False)
        step = ops.cast(self.iterations + 1, "float32")
        if velocity is None:
            mean = _MOMENTUM * momentum + gradient
            update = _orthogonalise(gradient + _MOMENTUM * mean, self.rough)
        else:
            first, second = _ADAM_BETAS
            mean = first * momentum + (1 - first) * gradient
            power = second * velocity + (1 - second) * ops.square(gradient)
            self.assign(velocity, power)
            size = ops.sqrt(power / (1 - ops.power(second, step))) + 1e-8
            update = mean / (1 - ops.power(first, step)) / size
        self.assign(momentum, mean)
        rate = learning_rate * ops.minimum(1.0, step / max(self.warmup_steps, 1))
        self.assign_sub(variable, rate * update)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "warmup_steps": self.warmup_steps, "rough": self.rough}


def _is_hidden_kernel(variable: keras.Variable, rough: bool) -> bool:
    shape = tuple(variable.shape)
    return (
        variable.name.endswith("kernel")
        and min(math.prod(shape[:-1]), shape[-1]) >= 16
        and not re.search(r"(stem|head)/[^/]*$", variable.path)
        and not (rough and re.search(r"-step\b", variable.path))
    )


def _orthogonalise(update: Tensor, rough: bool) -> Tensor:
    """Push the singular values of the (inputs, outputs) matrix towards one common size."""
    matrix = ops.reshape(update, (-1, update.shape[-1]))
    tall = matrix.shape[0] > matrix.shape[1]
    x = ops.transpose(matrix) if tall else matrix
    x = x / (ops.sqrt(ops.sum(ops.square(x))) + 1e-7)
    a, b, c = _NEWTON_SCHULZ
    for number in range(3 if rough else 5):
        gram = x @ ops.transpose(x)
        if rough and not number:
            # Rows scaled so keep every singular value below 1, but far nearer to it (Prach and
            # Lampert 2022), which saves the first rounds.
            scale = ops.rsqrt(ops.sum(ops.abs(gram), axis=1, keepdims=True) + 1e-12)
            x, gram = x * scale, gram * scale * ops.transpose(scale)
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    x = x * (_UPDATE_SIZE * math.sqrt(x.shape[1]))
    return ops.reshape(ops.transpose(x) if tall else x, update.shape)
