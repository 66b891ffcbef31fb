"""Tells the user how a run is going."""

import datetime
import math
import sys
from typing import Any

import keras
import rich.console
import rich.progress

from kerasgen.backend import NAME, devices
from kerasgen.callbacks import Budget
from kerasgen.models.base import Stage
from kerasgen.runs.folder import RunFolder
from kerasgen.runs.optimizing import unscaled

_QUIET_SECONDS, _PACING_SECONDS = 20, 3


class Report(keras.callbacks.Callback):
    """Says what was chosen, what the budget buys and how the losses go, also in the run's log.

    A stage that ends before `least_steps` is called undertrained. A terminal also gets a bar.
    """

    def __init__(
        self, run: RunFolder, stage: Stage, budget: Budget, least_steps: int, verbose: bool
    ) -> None:
        super().__init__()
        self.run, self.stage, self.budget, self.least_steps = run, stage, budget, least_steps
        self.verbose = verbose and run.writes
        console = rich.console.Console(stderr=True)
        columns = (rich.progress.BarColumn(), rich.progress.TextColumn("{task.description}"))
        hidden = not (self.verbose and console.is_terminal)
        self.bar = rich.progress.Progress(*columns, console=console, transient=True, disable=hidden)
        self.task = self.bar.add_task(f"{stage.name}: compiling", total=1)

    def introduce(self, count: int, batch_size: int) -> None:
        model = self.stage.trained
        design = f' ("{model.architecture}")' if hasattr(model, "architecture") else ""
        device = "a GPU" if devices.has_accelerator() else "the CPU"
        self._say(
            f"a {type(model).__name__}{design} of {model.network.count_params():,} weights learns "
            f"from {count:,} {model.space.description}, in batches of {min(batch_size, count)}, "
            f"with {type(unscaled(model.optimizer)).__name__} at {self.budget.learning_rate:g}, in "
            f"{model.dtype_policy.name} on {device} ({NAME})."
        )

    def on_train_begin(self, logs: Any = None) -> None:
        losses = self.run.stage(self.stage.name)["losses"]
        losses[:] = [row for row in losses if row[0] <= self.budget.step]
        self._first: tuple[int, float] | None = None
        self._has_forecast = False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        budget = self.budget
        self.run.stage(self.stage.name)["seconds"] = budget.seconds_spent
        if self._first is None:  # Its time is compilation, so the pace counts from here.
            self._first, self._line_due = (budget.step, budget.seconds_spent), 0.0
        if not self._has_forecast and budget.seconds_spent > self._first[1] + _PACING_SECONDS:
            self._has_forecast, steps = True, budget.step + self._left()[0]
            rounded = f"about {int(float(f'{steps:.2g}')):,}" if budget.minutes else f"{steps:,}"
            self._say(f"the budget buys {rounded} steps.{self._shortfall(steps)}")
        line = self._line(logs)
        self.bar.update(self.task, completed=budget.share_spent(budget.step), description=line)
        if budget.seconds_spent >= self._line_due:
            self._say(line)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        row = [self.budget.step, logs["loss"], logs.get("val_loss")]
        self.run.stage(self.stage.name)["losses"].append(row)
        self.run.write_plot()
        self._say(self._line(logs))

    def on_train_end(self, logs: Any = None) -> None:
        if not self.budget.interrupted and (shortfall := self._shortfall(self.budget.step)):
            self._say(f"ended at step {self.budget.step}.{shortfall}")

    def _shortfall(self, steps: int) -> str:
        advice = (
            f" That is too few to learn from: it takes {self.least_steps} or more. Raise the limit "
            "and the run carries on. A smaller size, or a preset to start from, needs less time."
        )
        return advice if steps < self.least_steps else ""

    def _left(self) -> tuple[int, float]:
        """The steps and the seconds until the first limit is met."""
        budget, (step, seconds) = self.budget, self._first or (0, 0.0)
        pace = (budget.seconds_spent - seconds) / max(budget.step - step, 1)
        if not pace:
            return 0, 0.0
        by_time = (60 * (budget.minutes or math.inf) - budget.seconds_spent) / pace
        steps = max(int(min(by_time, (budget.steps or math.inf) - budget.step)), 0)
        return steps, steps * pace

    def _line(self, logs: dict[str, float]) -> str:
        parts = [f"step {self.budget.step}", f"loss {logs['loss']:.4g}"]
        if "val_loss" in logs:
            parts.append(f"validation {logs['val_loss']:.4g}")
        if seconds := round(self._left()[1]):
            parts.append(f"{datetime.timedelta(seconds=seconds)} left")
        return ", ".join(parts)

    def _say(self, text: str) -> None:
        self._line_due = self.budget.seconds_spent + _QUIET_SECONDS
        self.run.log(line := f"{self.stage.name}: {text}")
        if self.verbose:
            print(line, file=sys.stderr, flush=True)
