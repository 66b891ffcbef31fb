"""Train a preset from its recipe, zoo/NAME/recipe.json. Run it again to resume.

    python scripts/train_preset.py NAME --data FOLDER [--within MINUTES]

Each stage starts from the last one's averaged weights, and is kept in runs/NAME/stage_N. The
finished preset is written to runs/NAME/preset, with a recipe of the steps that were really taken.
"""

import argparse
import json
import math
import shutil
import time
from pathlib import Path

import keras
from preset_data import LOADERS

import kerasgen
from kerasgen import zoo
from kerasgen.callbacks import Budget, Checkpoint
from kerasgen.zoo.weights import weights_of

ROOT = Path(__file__).resolve().parent.parent
STEPS_PER_EPOCH = 500


def model_for(recipe: dict, number: int, earlier: keras.Model | None) -> keras.Model:
    """A stage's model, with the `earlier` one's weights. A prior always starts afresh."""
    stage = recipe["stages"][number]
    keras.utils.set_random_seed(0)
    config = {**recipe["model"], **stage.get("model", {}), "seed": number}
    model = getattr(kerasgen, recipe["family"])(**config)
    for name, values in (weights_of(earlier) if earlier else {}).items():
        if name.startswith("network"):
            for variable in model.weight_pairs()[name]:
                variable.assign(values)
    return model


def train(
    model: keras.Model, stage: dict, data: list[tuple], folder: Path, minutes: float | None
) -> None:
    fit, trained = model.fit, model
    if stage.get("part") == "prior":
        fit, trained = model.fit_prior, model.prior
        trained.trainable = True
    trained.compile()
    trained.optimizer.build(trained.trainable_variables)
    checkpoint = folder / "checkpoint.keras"
    if checkpoint.exists():
        model.load_weights(checkpoint)
    budget = Budget(stage["learning_rate"], stage["steps"], minutes)
    fit(
        *data[0],
        validation_data=data[1],
        batch_size=stage["batch_size"],
        epochs=math.ceil(stage["steps"] / STEPS_PER_EPOCH),
        initial_epoch=trained.step_count // STEPS_PER_EPOCH,
        steps_per_epoch=STEPS_PER_EPOCH,
        callbacks=[budget, Checkpoint(checkpoint, whole=model)],
        verbose=2,
    )
    if budget.interrupted:
        raise SystemExit(f"Paused at step {trained.step_count} of {stage['steps']}.")
    zoo.save(model, folder / "preset", sample=False)
    (folder / "stage.json").write_text(json.dumps({**stage, "steps": trained.step_count}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--data", type=Path, required=True, help="see docs/presets.md")
    parser.add_argument("--recipe", type=Path, help="try another recipe")
    parser.add_argument("--within", type=float, help="shorten the stages to end in these minutes")
    args = parser.parse_args()
    deadline = args.within and time.monotonic() + 60 * args.within
    recipe = json.loads((args.recipe or ROOT / "zoo" / args.name / "recipe.json").read_text())
    run, model, stages = ROOT / "runs" / args.name, None, recipe["stages"]
    for number, stage in enumerate(stages):
        folder = run / f"stage_{number}"
        # Stored codes depend on a released stage's codebook and decoder, so training follows it.
        if released := [s["released_as"] for s in stages[number:] if "released_as" in s]:
            model = zoo.load(released[-1])
            continue
        if not (folder / "stage.json").exists():
            model = model_for(recipe, number, model)
            loader = LOADERS[stage.get("data", recipe["data"])]
            data = [loader(args.data, split) for split in ("train", "validation")]
            minutes = deadline and (deadline - time.monotonic()) / 60 / (len(stages) - number)
            train(model, stage, data, folder, minutes)
        model = zoo.load(folder / "preset")
        stages[number] = json.loads((folder / "stage.json").read_text())
    shutil.rmtree(run / "preset", ignore_errors=True)
    zoo.save(model, run / "preset", dtype="float16", sample=False)
    (run / "preset/recipe.json").write_text(json.dumps(recipe, indent=2) + "\n")


if __name__ == "__main__":
    main()
