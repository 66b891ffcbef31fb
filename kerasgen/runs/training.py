"""`kerasgen.train`: from files to a preset."""

import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from kerasgen import zoo
from kerasgen.backend import replicas
from kerasgen.callbacks import Budget, Checkpoint, Previews
from kerasgen.checks import require_choice, require_integer
from kerasgen.data.batches import Batching
from kerasgen.data.source import Source
from kerasgen.families import Family
from kerasgen.files import PathLike
from kerasgen.models.base import GenerativeModel, Stage
from kerasgen.models.feeding import Data, batches_of
from kerasgen.runs import new_model, optimizing
from kerasgen.runs.folder import RunFolder, form_of_run
from kerasgen.runs.report import Report
from kerasgen.runs.stages import run_stage
from kerasgen.zoo import store
from kerasgen.zoo.weights import weights_of

_DEFAULT_MINUTES = 15
_LEAST_STEPS, _LEAST_FINE_TUNING_STEPS = 500, 50
_PRECISIONS = ("float32", "mixed_bfloat16", "mixed_float16")
_LARGEST_BATCH = 2**16
_VALIDATION_BATCHES = 4


def train(
    family: str | Family | None,
    data: Any,
    output: PathLike,
    *,
    preset: PathLike | None = None,
    size: Sequence[int] | None = None,
    channels: int | None = None,
    given: Any = None,
    steps: int | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    optimizer: keras.optimizers.Optimizer | str | None = None,
    precision: str | None = None,
    validation_split: float = 0.05,
    augment: keras.Layer | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    save_seconds: float = 60,
    verbose: bool = True,
    **config: Any,
) -> Any:
    """Train a model in the folder `output`, and return it. The same call resumes.

    Training ends at the first limit that it meets, and by default after 15 minutes. A VQ-VAE's
    two stages each take the steps or epochs, and share the minutes. A larger limit later extends
    only its prior, so that stored codes keep their meaning.

    Args:
        family: "ddpm", "vqvae", "pixelcnn", "pixelrnn", "multiscale", "diffwave", "autoencoder", or
            a registered class of your own. With a `preset` it may be `None`.
        data: Anything that `data.load` opens.
        output: A new folder, or one that holds this run. `zoo.load` opens it.
        preset: A model to fine-tune, as for `zoo.load`.
        size: `(height, width)`, or `(length,)` for signals. By default the preset's, or one
            that suits the data and the device.
        channels: Of pictures: 1, 3, or 4 with transparency. By default the preset's, or their own.
            A DiffWave takes it as its own argument.
        given: The conditions, as for `data.load`. An `.npz` file may also hold a `condition`.
        steps: A limit in batches. Only with this or `epochs` does a run repeat exactly.
        epochs: A limit in passes over the data.
        minutes: A limit in time.
        batch_size: Over all devices together. By default the family's own.
        learning_rate: By default the model's usual one, a quarter of that from a preset, and again
            with Adam. An optimiser of your own keeps its rate.
        optimizer: "muon", "adam", "adamw" or your own. Each stage's checkpoints keep a copy. By
            default Muon, unless on a CPU it would take most of the time.
        precision: "float32", "mixed_bfloat16" or "mixed_float16". The preset is float32 anyway.
        validation_split: The share to hold out, up to four batches of examples.
        augment: A Keras layer that varies each training batch. A VQ-VAE's prior goes without.
        callbacks: More Keras callbacks, such as `TensorBoard`. To them an epoch is 100 steps.
        save_seconds: The time between checkpoints.
        verbose: Show progress.
        **config: The family's own arguments, such as `seed`. `num_classes=None` ignores labels.
            An `autoencoder` makes a DDPM a `LatentDDPM`.
    """
    _check_numbers(minutes, learning_rate, validation_split, steps=steps, epochs=epochs)
    optimizing.require_known(optimizer)
    if precision is not None:
        config["dtype"] = require_choice("precision", precision, _PRECISIONS)
    data_path = Path(data).resolve() if isinstance(data, str | os.PathLike) else None
    if data_path and Path(output).resolve().is_relative_to(data_path):
        raise ValueError(f"{output} is part of the data, which it would spoil. Put it elsewhere.")
    shape = new_model.Shape(size, channels, form_of_run(Path(output)))
    model, source = new_model.for_data(family, preset, data, shape, given, config)
    if given is not None and not model.training_condition.has_arrays:
        raise ValueError("This model takes no condition. Drop `given`, or train a new DDPM.")
    require_integer("batch_size", 1 if batch_size is None else batch_size, 1, _LARGEST_BATCH)
    run = RunFolder(Path(output), _identity(model, source, preset, config, validation_split))
    minutes = minutes or (None if steps or epochs else _DEFAULT_MINUTES)
    least_steps = _LEAST_STEPS if preset is None else _LEAST_FINE_TUNING_STEPS
    if not run.checkpoint.exists():  # Bad data is refused before the folder is made.
        model = new_model.in_units_of(source, model, config, is_new=preset is None)
        _examples(model, source, batch_size or model.default_batch_size, validation_split)
    with run.claimed():
        if run.checkpoint.exists():
            origin, model = model.origin, store.load_keras_file(run.checkpoint)
            model.origin = model.origin or origin
        batch_size = batch_size or model.default_batch_size
        kept, validation, per_epoch = _examples(model, source, batch_size, validation_split)
        last_step = min(filter(None, (steps, epochs and epochs * per_epoch)), default=None)
        stages, spent = model.stages(), 0.0
        for number, stage in enumerate(stages):
            later, clock = stages[number + 1 :], run.stage(stage.name)
            share = minutes and max(minutes / len(stages), (minutes - spent) / (len(later) + 1))
            budget = Budget(0, last_step, share, clock["seconds"])
            # A stage that a later one builds on is final: users may have stored its codes.
            is_final = any(each.trained.step_count for each in later)
            if not is_final and budget.share_spent(stage.trained.step_count) < 1:
                if not (trained := stage.trained).compiled:
                    trained.compile(optimizing.optimizer_for(trained, optimizer, batch_size))
                usual_rate = optimizing.usual_rate(trained, optimizer, preset is not None)
                budget.learning_rate = learning_rate or usual_rate
                report = Report(run, stage, budget, least_steps, verbose)
                report.introduce(len(kept.x), batch_size)
                saver = Checkpoint(run.checkpoint, save_seconds, after_save=run.write_record)
                watchers = [report, saver, *_previews(run, stage, kept), *callbacks]
                options = {"batch_size": batch_size, "augment": None if number else augment}
                with report.bar:
                    run_stage(stage, kept, validation, budget, watchers, verbose=0, **options)
            spent += clock["seconds"] / 60
        if "sample" in model.verbs and not model.can_sample:
            raise ValueError(f"The prior in {output} is older than its codes. Raise the limit.")
        run.write_preset(model)
    return model


def _previews(run: RunFolder, stage: Stage, data: Data) -> list[Previews]:
    previews = Previews(run.path / "samples", lambda: stage.preview(data.x), f"{stage.name}-")
    return [previews] if replicas.count() == 1 else []  # Generation is for one device.


def _check_numbers(
    minutes: Any, learning_rate: Any, validation_split: float, **counts: Any
) -> None:
    for name, count in counts.items():
        require_integer(name, 1 if count is None else count, 1)
    for name, value in {"minutes": minutes, "learning_rate": learning_rate}.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"`{name}` is {value}. Expected a number above 0.")
    if not 0 <= validation_split < 1:
        raise ValueError(f"`validation_split` is {validation_split}. Expected 0 or more, below 1.")


def _identity(
    model: GenerativeModel, source: Source, preset: Any, config: dict, validation_split: float
) -> dict[str, Any]:
    """What a command must share with a run to resume it. Each key names a difference to users."""
    # A bundled preset may get new weights in a later release, and its runs must still resume.
    is_own = preset and preset not in zoo.presets()
    weights = b"".join(x.tobytes() for x in weights_of(model).values()) if is_own else None
    return {
        "family": type(model).__name__,
        "data": source.fingerprint,
        "settings": [model.space.form, model.class_names, sorted(config.items()), validation_split],
        "preset": preset and Path(preset).name,
        "examples or labels": source.digest(),
        "starting weights": weights and hashlib.sha256(weights).hexdigest(),
    }


def _examples(
    model: GenerativeModel, source: Source, batch_size: int, validation_split: float
) -> tuple[Data, Data | None, int]:
    """The checked training and validation examples, and the steps of one pass."""
    data = Data(*model.adapt_to(source, None))
    held = min(int(len(data.x) * validation_split), _VALIDATION_BATCHES * batch_size)
    kept = data.rows(slice(held, None))
    batches = batches_of(model, kept, Batching(batch_size, None, model.seed, 0, shuffles=True))
    return kept, data.rows(slice(held)) if held else None, batches.batches
