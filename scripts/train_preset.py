"""Train a preset from its recipe, zoo/NAME/recipe.json. Run it again to resume.

    python scripts/train_preset.py NAME --data FOLDER [--within MINUTES]

Each stage starts from the last one's averaged weights, and is kept in runs/NAME/stage_N. The
finished preset is written to runs/NAME/preset, with a recipe of the steps that were really taken.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

import keras
import numpy as np
from preset_data import LOADERS
from scipy.linalg import block_diag

import kerasgen
from kerasgen import zoo
from kerasgen.audio import MelRecipe
from kerasgen.callbacks import Budget, Checkpoint
from kerasgen.models.feeding import Data
from kerasgen.runs.stages import run_stage
from kerasgen.zoo.weights import weights_of

ROOT = Path(__file__).resolve().parent.parent


def for_other_bands(weights: dict, old: MelRecipe, new: MelRecipe) -> dict:
    """A fast vocoder's weights, moved onto the bands that cover the same bins in another recipe."""
    before, after = (recipe.edges[1:-1] / recipe.sample_rate for recipe in (old, new))

    def interpolation(places: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(wanted, places, row) for row in np.eye(len(places))])

    reads, writes, one = interpolation(after, before), interpolation(before, after), np.eye(1)
    inputs = {
        "network-restorer-stack-stem/kernel": (reads, reads, reads),
        "network-prior-stack-stem/kernel": (reads, one, reads),
        "network-local/kernel": (reads, one),
    }
    moved = {name: block_diag(*blocks) @ weights[name] for name, blocks in inputs.items()}
    for name in ("network-restorer-stack-head/kernel", "network-restorer-stack-head/bias"):
        moved[name] = weights[name] @ block_diag(one, writes, writes, writes)
    return {name: x for name, x in (weights | moved).items() if "certainty_head" not in name}


def model_for(recipe: dict, number: int, earlier: keras.Model | None) -> keras.Model:
    """A stage's model, with the `earlier` one's weights. A prior always starts afresh."""
    stage = recipe["stages"][number]
    keras.utils.set_random_seed(0)
    config = {**recipe["model"], **stage.get("model", {}), "seed": number}
    model = getattr(kerasgen, recipe["family"])(**config)
    weights = weights_of(earlier) if earlier else {}
    if weights and "vocode" in earlier.verbs and earlier.mel_recipe != model.mel_recipe:
        weights = for_other_bands(weights, earlier.mel_recipe, model.mel_recipe)
    for name, values in weights.items():
        if name.startswith("network"):
            for variable in model.weight_pairs()[name]:
                variable.assign(values)
    return model


def train(
    model: keras.Model, stage: dict, data: list[tuple], folder: Path, minutes: float | None
) -> None:
    part = next((x for x in model.stages() if x.name == stage.get("part")), model.stages()[0])
    for name in stage.get("frozen", ()):
        getattr(model.network, name).trainable = False
    if "losses" in stage:  # The compiler then drops the work that only the other losses need.
        model.loss_parts = [loss for loss in model.loss_parts if loss.name in stage["losses"]]
    if not part.trained.trainable:  # A prior is frozen outside `fit_prior`.
        part.trained.trainable = True
    part.trained.compile()
    part.trained.optimizer.build(part.trained.trainable_variables)
    checkpoint = folder / "checkpoint.keras"
    if checkpoint.exists():
        model.load_weights(checkpoint)
    budget = Budget(stage["learning_rate"], stage["steps"], minutes)
    options = {"batch_size": stage["batch_size"], "validation_freq": 5, "verbose": 2}
    run_stage(part, *(Data(*x) for x in data), budget, [Checkpoint(checkpoint)], **options)
    zoo.save(model, folder / "preset", sample=False)
    (folder / "stage.json").write_text(json.dumps({**stage, "steps": part.trained.step_count}))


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
        # Training follows a released stage: stored codes depend on its codebook and decoder.
        if released := [s["released_as"] for s in stages[number:] if "released_as" in s]:
            model = zoo.load(released[-1])
            continue
        if not (folder / "stage.json").exists():
            model = model_for(recipe, number, model)
            loader = LOADERS[stage.get("data", recipe["data"])]
            data = [loader(args.data, split) for split in ("train", "validation")]
            share = stage["steps"] / sum(later["steps"] for later in stages[number:])
            minutes = deadline and (deadline - time.monotonic()) / 60 * share
            train(model, stage, data, folder, minutes)
        model = zoo.load(folder / "preset")
        stages[number] = json.loads((folder / "stage.json").read_text())
    shutil.rmtree(run / "preset", ignore_errors=True)
    zoo.save(model, run / "preset", dtype="float16", sample=False)
    (run / "preset/recipe.json").write_text(json.dumps(recipe, indent=2) + "\n")


if __name__ == "__main__":
    main()
