"""Chooses a run's optimiser and its rate."""

import keras

from kerasgen.backend import devices
from kerasgen.checks import require_choice
from kerasgen.models.base import GenerativeModel
from kerasgen.optimizers import Muon

type Choice = keras.optimizers.Optimizer | str | None

_ADAMS = {"adam": keras.optimizers.Adam, "adamw": keras.optimizers.AdamW}
_FINE_TUNING_SHARE = 0.25
_ADAM_SHARE = 0.25  # Keras's Adam has no warm-up, and its steps are less even.
# Muon's work grows with the weights alone. Beyond this it doubles the time of a step on a CPU.
_MOST_WEIGHTS_PER_EXAMPLE = 4e6


def require_known(choice: Choice) -> None:
    if isinstance(choice, str):
        require_choice("optimizer", choice.lower(), ("muon", *_ADAMS))


def optimizer_for(
    model: GenerativeModel, choice: Choice, batch_size: int
) -> keras.optimizers.Optimizer:
    """A new optimiser, since each stage keeps its own."""
    if choice is None:
        is_large = model.network.count_params() > _MOST_WEIGHTS_PER_EXAMPLE * batch_size
        choice = "adam" if is_large and not devices.has_accelerator() else "muon"
    if not isinstance(choice, str):
        return choice.from_config(choice.get_config())
    adam = _ADAMS.get(choice.lower())
    return adam(global_clipnorm=1.0) if adam else model.default_optimizer()


def usual_rate(model: GenerativeModel, choice: Choice, is_fine_tuning: bool) -> float:
    """The rate of the user's own optimiser, or one that suits the compiled `model`'s."""
    if isinstance(choice, keras.optimizers.Optimizer):
        return float(choice.learning_rate.numpy())
    is_muon = isinstance(unscaled(model.optimizer), Muon)
    rate = model.usual_rate * (1 if is_muon else _ADAM_SHARE)
    return rate * _FINE_TUNING_SHARE if is_fine_tuning else rate


def unscaled(optimizer: keras.optimizers.Optimizer) -> keras.optimizers.Optimizer:
    """In float16, Keras wraps an optimiser in one that scales the loss."""
    return getattr(optimizer, "inner_optimizer", optimizer)
