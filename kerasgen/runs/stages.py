"""Trains one stage of a model within a budget, for `train` and for the presets' recipes."""

from collections.abc import Sequence
from typing import Any

import keras

from kerasgen.callbacks import Budget
from kerasgen.models.base import Stage
from kerasgen.models.feeding import Data

EPOCH_STEPS = 100  # To callbacks and in reports, an epoch has this many steps.


def run_stage(
    stage: Stage,
    data: Data,
    validation: Data | None,
    budget: Budget,
    callbacks: Sequence[keras.callbacks.Callback],
    **options: Any,
) -> None:
    """Carry on from the stage's step until `budget` ends. Ctrl-C raises after the callbacks end."""
    try:
        stage.fit(
            data.x,
            data.y,
            epochs=2**31,
            initial_epoch=stage.trained.step_count // EPOCH_STEPS,
            steps_per_epoch=EPOCH_STEPS,
            validation_data=validation,
            callbacks=[budget, *callbacks],
            **options,
        )
    finally:
        budget.on_train_end()
    if budget.interrupted:
        raise KeyboardInterrupt(f"Saved at step {budget.step}. The same command resumes.")
