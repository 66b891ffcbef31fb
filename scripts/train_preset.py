"""Train a preset from its recipe, zoo/NAME/recipe.json. Run it again to resume.

    python scripts/train_preset.py NAME --data FOLDER [--scale 10] [--minutes 9]

The run is kept in runs/NAME, and the finished preset is written to runs/NAME/preset.
"""

import argparse
import functools
import json
import math
import shutil
import time
from pathlib import Path

import keras
from preset_data import LOADERS

import kerasgen
from kerasgen.callbacks import Budget, Checkpoint

ROOT = Path(__file__).resolve().parent.parent
STEPS_PER_EPOCH = 100


class Deadline(keras.callbacks.Callback):
    """Pauses a run. Unlike a budget in minutes, it leaves the learning rate alone."""

    def __init__(self, minutes: float) -> None:
        super().__init__()
        self.moment = time.monotonic() + 60 * minutes

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        if time.monotonic() > self.moment:
            self.model.stop_training = True


def train(recipe: dict, data: Path, run: Path, scale: int, deadline: Deadline) -> keras.Model:
    checkpoint = run / "checkpoint.keras"
    if checkpoint.exists():
        model = keras.saving.load_model(checkpoint)
    else:
        keras.utils.set_random_seed(0)
        model = getattr(kerasgen, recipe["family"])(**recipe["model"])
        model.compile()
    stages = [(model.fit, model, recipe)]
    if "prior" in recipe:
        stages.append((model.fit_prior, model.prior, recipe["prior"]))
    load = functools.cache(functools.partial(LOADERS[recipe["data"]], data))
    for fit, trained, stage in stages:
        steps = scale * stage["steps"]
        if trained.step_count < steps:
            fit(
                *load("train"),
                validation_data=load("validation"),
                batch_size=stage["batch_size"],
                epochs=math.ceil(steps / STEPS_PER_EPOCH),
                initial_epoch=trained.step_count // STEPS_PER_EPOCH,
                steps_per_epoch=STEPS_PER_EPOCH,
                validation_freq=10,
                callbacks=[
                    Budget(stage["learning_rate"], steps),
                    Checkpoint(checkpoint, whole=model),
                    deadline,
                ],
                verbose=2,
            )
        if trained.step_count < steps:
            raise SystemExit(f"Paused at step {trained.step_count} of {steps}.")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--data", type=Path, required=True, help="see docs/presets.md")
    parser.add_argument("--scale", type=int, default=1, help="times the recipe's steps")
    parser.add_argument("--minutes", type=float, default=math.inf, help="pause after this long")
    args = parser.parse_args()
    recipe = json.loads((ROOT / "zoo" / args.name / "recipe.json").read_text())
    run = ROOT / "runs" / args.name
    model = train(recipe, args.data, run, args.scale, Deadline(args.minutes))
    shutil.rmtree(run / "preset", ignore_errors=True)
    kerasgen.zoo.save(model, run / "preset", dtype="float16", sample=False)


if __name__ == "__main__":
    main()
