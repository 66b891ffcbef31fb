"""Train a preset from its recipe, zoo/NAME/recipe.json. Run it again to resume.

    python scripts/train_preset.py NAME --data FOLDER

The run is kept in runs/NAME, and the finished preset is written to runs/NAME/preset.
"""

import argparse
import functools
import json
import shutil
from collections.abc import Callable
from pathlib import Path

import keras
from preset_data import LOADERS

import kerasgen

ROOT = Path(__file__).resolve().parent.parent
STEPS_PER_EPOCH = 100
DECAYING_SHARE = 0.6  # The learning rate holds, then falls linearly over this much of the run.


def train(recipe: dict, data: Path, run: Path) -> keras.Model:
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
        done = int(trained.trained_steps.numpy())
        if done < stage["steps"]:
            options = fit_options(stage, done, lambda *_, **__: model.save(checkpoint))
            fit(*load("train"), validation_data=load("validation"), **options)
            model.save(checkpoint)
    return model


def fit_options(stage: dict, done: int, save: Callable[..., None]) -> dict:
    epochs = stage["steps"] // STEPS_PER_EPOCH

    def learning_rate(epoch: int) -> float:
        return stage["learning_rate"] * min(1, (1 - (epoch + 0.5) / epochs) / DECAYING_SHARE)

    return {
        "batch_size": stage["batch_size"],
        "epochs": epochs,
        "initial_epoch": done // STEPS_PER_EPOCH,
        "steps_per_epoch": STEPS_PER_EPOCH,
        "validation_freq": [*range(10, epochs, 10), epochs],
        "callbacks": [
            keras.callbacks.LearningRateScheduler(learning_rate),
            keras.callbacks.TerminateOnNaN(raise_error=True),
            keras.callbacks.LambdaCallback(on_epoch_end=save),
        ],
        "verbose": 2,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--data", type=Path, required=True, help="see docs/presets.md")
    args = parser.parse_args()
    recipe = json.loads((ROOT / "zoo" / args.name / "recipe.json").read_text())
    run = ROOT / "runs" / args.name
    model = train(recipe, args.data, run)
    shutil.rmtree(run / "preset", ignore_errors=True)
    kerasgen.zoo.save(model, run / "preset", dtype="float16")


if __name__ == "__main__":
    main()
