"""The Keras callbacks behind `kerasgen.train`. Each also works in a plain `fit`."""

import math
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasgen.backend import replicas
from kerasgen.files import PathLike, scratch_folder
from kerasgen.models.base import GenerativeModel

_STOPS = (signal.SIGINT, signal.SIGTERM)  # Ctrl-C, and what schedulers send.
_DECAYING_SHARE = 0.6
_RATE_STEPS = 10  # On JAX, touching the model between steps costs time.
_PREVIEW_SHARE = 0.05  # Of the training time, at most.


class Budget(keras.callbacks.Callback):
    """Ends training at a step count, after some minutes, or on Ctrl-C, and lowers the rate to suit.

    The rate holds, then falls linearly over the last 60% of the budget.

    Args:
        learning_rate: The rate at the start.
        steps: The model's total number of steps, counting earlier runs.
        minutes: The total time, counting the `seconds_spent` in earlier runs.

    Attributes:
        interrupted: Whether Ctrl-C or SIGTERM ended training. A second one acts as usual.
    """

    def __init__(
        self,
        learning_rate: float,
        steps: int | None = None,
        minutes: float | None = None,
        seconds_spent: float = 0.0,
    ) -> None:
        super().__init__()
        self.learning_rate, self.steps, self.minutes = learning_rate, steps, minutes
        self.seconds_spent, self.step, self.interrupted = seconds_spent, 0, False
        self._signalled = False

    def share_spent(self, step: int) -> float:
        by_time = self.seconds_spent / (60 * self.minutes) if self.minutes else 0.0
        return max(by_time, step / self.steps if self.steps else 0.0)

    def on_train_begin(self, logs: Any = None) -> None:
        self.step, self._clock = self.model.step_count, time.monotonic()
        if threading.current_thread() is threading.main_thread():
            self._handlers = {kind: signal.signal(kind, self._on_signal) for kind in _STOPS}

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.step, self._stride = self.model.step_count, self.model.steps_per_execution
        self._set_rate()
        left = max((self.steps or 0) - self.step, 0)
        if left % (self.params.get("steps") or left + 1) % self._stride:
            self.on_train_end()
            raise ValueError(
                f"With `steps_per_execution={self._stride}`, training cannot stop at step "
                f"{self.steps}. Make `steps` and the steps per epoch multiples of {self._stride}."
            )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now, before = time.monotonic(), self.step
        self.step = before + 1 if self._stride == 1 else self.model.step_count
        mine = [self.seconds_spent + now - self._clock, self._signalled]
        self.seconds_spent, signalled = replicas.from_first_process(mine)
        self._clock, self.interrupted = now, bool(signalled)
        if self.interrupted or self.share_spent(self.step) >= 1:
            self.model.stop_training = True
        elif self.step // _RATE_STEPS > before // _RATE_STEPS:
            self._set_rate()

    def on_train_end(self, logs: Any = None) -> None:
        """Keras skips this after an error, so call it then to give Ctrl-C back."""
        for kind in _STOPS:
            if signal.getsignal(kind) == self._on_signal:
                signal.signal(kind, self._handlers[kind])

    def _on_signal(self, *_: Any) -> None:
        self._signalled = True
        self.on_train_end()

    def _set_rate(self) -> None:
        left = max(1 - self.share_spent(self.step - self.step % _RATE_STEPS), 0)
        self.model.optimizer.learning_rate = self.learning_rate * min(1, left / _DECAYING_SHARE)


class Checkpoint(keras.callbacks.Callback):
    """Saves one `.keras` file every so many `seconds` and at the end, and stops at a NaN loss.

    The file is replaced atomically, and never by weights that are not finite.

    Args:
        path: The file.
        seconds: The time between saves.
        whole: The model to save, if it is not the one that `fit` or `fit_prior` was called on.
        after_save: Called after each save.
    """

    def __init__(
        self,
        path: PathLike,
        seconds: float = 60,
        whole: GenerativeModel | None = None,
        after_save: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        self.path, self.seconds, self.whole, self.after_save = path, seconds, whole, after_save
        self._saved_at = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require(math.isfinite(logs["loss"]))
        if replicas.from_first_process([time.monotonic() - self._saved_at])[0] >= self.seconds:
            self._save()

    def on_train_end(self, logs: Any = None) -> None:
        self._save()

    def _save(self) -> None:
        trained = self.model  # On JAX, this brings the variables up to date.
        self._require(all(np.isfinite(weight.numpy()).all() for weight in trained.weights))
        if replicas.process()[0] == 0:
            (self.whole or trained).save(self.path)
            self.after_save()
        else:  # Reading a variable can need every process, so all go through the motions.
            with scratch_folder() as folder:
                (self.whole or trained).save(folder / "unused.keras")
        self._saved_at = time.monotonic()

    def _require(self, finite: bool) -> None:
        if not finite:
            kept = f"{self.path} keeps the last good weights. " if Path(self.path).exists() else ""
            raise FloatingPointError(
                f"The loss became NaN or infinite, so training stopped. {kept}Try again with a "
                "lower learning rate, or in float32."
            )


class Previews(keras.callbacks.Callback):
    """Writes a grid of images or some audio after an epoch, as often as 5% of the time allows.

    Args:
        folder: Files there are named after the step.
        make: Gives images or audio. By default the model's own `preview`.
        prefix: Starts each file's name.
    """

    def __init__(
        self, folder: PathLike, make: Callable[[], np.ndarray] | None = None, prefix: str = ""
    ) -> None:
        super().__init__()
        self.folder, self.prefix = Path(folder), prefix
        self.make = make or (lambda: self.model.preview())
        self._due, self._step = 0.0, -1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if time.monotonic() >= self._due:
            self._write()

    def on_train_end(self, logs: Any = None) -> None:
        self._write()

    def _write(self) -> None:
        model, start = self.model, time.monotonic()
        if model.step_count == self._step:
            return
        self._step, made = model.step_count, self.make()
        if made is not None:
            model.space.write_preview(self.folder / f"{self.prefix}{self._step:07}", made)
        self._due = start + (time.monotonic() - start) / _PREVIEW_SHARE
