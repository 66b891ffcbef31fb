"""Tells the user how a run is going."""

import datetime
import sys
from typing import Any

import keras
import rich.console
import rich.progress

from kerasgen.callbacks import Budget
from kerasgen.runs.folder import RunFolder


class Report(keras.callbacks.Callback):
    """Records each epoch's losses and plots them. A terminal gets a bar, and a log a line each."""

    def __init__(self, run: RunFolder, stage: str, budget: Budget, verbose: bool) -> None:
        super().__init__()
        self.run, self.stage, self.budget = run, stage, budget
        self.verbose = verbose and run.writes
        console = rich.console.Console(stderr=True)
        columns = (rich.progress.BarColumn(), rich.progress.TextColumn("{task.description}"))
        hidden = not (self.verbose and console.is_terminal)
        self.bar = rich.progress.Progress(*columns, console=console, transient=True, disable=hidden)
        self.task = self.bar.add_task(f"{stage}: compiling", total=1)

    def on_train_begin(self, logs: Any = None) -> None:
        losses = self.run.stage(self.stage)["losses"]
        losses[:] = [row for row in losses if row[0] <= self.budget.step]
        self._first: tuple[float, float] | None = None

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        budget = self.budget
        self.run.stage(self.stage)["seconds"] = budget.seconds_spent
        self._first = self._first or (budget.share_spent(budget.step), budget.seconds_spent)
        share = budget.share_spent(budget.step)
        self.bar.update(self.task, completed=share, description=self._line(logs))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        row = [self.budget.step, logs["loss"], logs.get("val_loss")]
        self.run.stage(self.stage)["losses"].append(row)
        self.run.write_plot()
        if self.verbose:
            print(self._line(logs), file=sys.stderr, flush=True)

    def _line(self, logs: dict[str, float]) -> str:
        budget, share = self.budget, self.budget.share_spent(self.budget.step)
        parts = [f"{self.stage}: step {budget.step}", f"loss {logs['loss']:.4g}"]
        if "val_loss" in logs:
            parts.append(f"validation {logs['val_loss']:.4g}")
        if self._first and self._first[0] < share < 1:  # The first step's time is compilation.
            pace = (budget.seconds_spent - self._first[1]) / (share - self._first[0])
            parts.append(f"{datetime.timedelta(seconds=round(pace * (1 - share)))} left")
        return ", ".join(parts)
