"""`kerasgen.train`: from files to a preset."""

import hashlib
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from kerasgen import zoo
from kerasgen.backend import replicas
from kerasgen.callbacks import Budget, Checkpoint, Previews
from kerasgen.checks import require_integer
from kerasgen.files import PathLike
from kerasgen.models.vqvae import VQVAE
from kerasgen.runs import new_model
from kerasgen.runs.folder import RunFolder
from kerasgen.runs.report import Report
from kerasgen.zoo import store
from kerasgen.zoo.weights import weights_of

_DEFAULT_MINUTES = 15
_RATE, _FINE_TUNING_RATE = 2e-3, 5e-4
_LARGEST_BATCH = 2**16
_REPORT_STEPS = 100
_VALIDATION_BATCHES = 4
_PREVIEW_SECONDS = 5


class Stage(NamedTuple):
    name: str
    fit: Callable[..., Any]
    trained: Any  # The model whose steps count.
    preview: Callable[[], np.ndarray]


def train(
    family: str | None,
    data: Any,
    output: PathLike,
    *,
    preset: PathLike | None = None,
    size: Sequence[int] | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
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
        family: "ddpm", "vqvae", "pixelcnn", "pixelrnn", "multiscale" or "diffwave". With a
            `preset` it may be `None`.
        data: Anything that `data.load` opens.
        output: A new folder, or one that holds this run. `zoo.load` opens it.
        preset: A model to fine-tune, as for `zoo.load`.
        size: The images' `(height, width)`. By default the preset's, or the data's.
        steps: A limit in batches. Only with this or `epochs` does a run repeat exactly.
        epochs: A limit in passes over the data.
        minutes: A limit in time.
        batch_size: Over all devices together. By default the family's own.
        learning_rate: By default 0.002, or 0.0005 from a preset.
        validation_split: The share to hold out, up to four batches of examples.
        augment: A Keras layer that varies each training batch. A VQ-VAE's prior goes without.
        callbacks: More Keras callbacks, such as `TensorBoard`. To them an epoch is 100 steps.
        save_seconds: The time between checkpoints.
        verbose: Show progress.
        **config: The family's own arguments, such as `seed`. `num_classes=None` ignores labels.
    """
    _check_limits(
        steps=steps,
        epochs=epochs,
        batch_size=batch_size,
        minutes=minutes,
        learning_rate=learning_rate,
    )
    require_integer("batch_size", batch_size or 1, 1, _LARGEST_BATCH)
    if not 0 <= validation_split < 1:
        raise ValueError(
            f"`validation_split` is {validation_split}. Expected a share, from 0 to below 1."
        )
    if isinstance(data, str | os.PathLike) and Path(output).resolve().is_relative_to(
        Path(data).resolve()
    ):
        raise ValueError(f"{output} is part of the data, which it would spoil. Put it elsewhere.")
    model, source = new_model.for_data(family, preset, data, size, config)
    batch_size = batch_size or model.default_batch_size
    identity = {
        "family": type(model).__name__,
        "data": source.fingerprint,
        "settings": [model.data_form, model.class_names, sorted(config.items()), validation_split],
        "preset": preset and Path(preset).name,
        "examples or labels": source.digest(),
        # A bundled preset may get new weights in a later release, and its runs must still resume.
        "starting weights": (preset and preset not in zoo.presets() and _digest(model)) or None,
    }
    run = RunFolder(Path(output), identity)
    minutes = minutes or (None if steps or epochs else _DEFAULT_MINUTES)
    rate = learning_rate or (_RATE if preset is None else _FINE_TUNING_RATE)

    def examples_for(model: Any) -> tuple[list[Any], list[Any], int]:
        """The checked training and validation examples, and the steps per epoch."""
        x, y = model.examples_from(source)
        model.measure([x])
        held = min(int(len(x) * validation_split), _VALIDATION_BATCHES * batch_size)
        kept, validation = (
            [None if a is None else a[part] for a in (x, y)]
            for part in (slice(held, None), slice(held))
        )
        batches = model.array_arguments(*kept, None, {"batch_size": batch_size}, True)["x"]
        return kept, validation, batches.batches

    if not run.checkpoint.exists():  # Bad data is refused before the folder is made.
        model = new_model.in_units_of(source, model, config)
        examples_for(model)
    with run.claimed():
        if run.checkpoint.exists():
            origin, model = model.origin, store.load_keras_file(run.checkpoint)
            model.origin = model.origin or origin
        else:
            model.compile()
        kept, validation, per_epoch = examples_for(model)
        limits = [limit for limit in (steps, epochs and epochs * per_epoch) if limit]
        stages = _stages(model, kept[0])
        for number, stage in enumerate(stages):
            later = stages[number + 1 :]
            # A stage that a later one builds on is final: users may have stored its codes.
            if any(each.trained.step_count for each in later):
                continue
            spent = sum(run.stage(each.name)["seconds"] for each in stages[:number]) / 60
            budget = Budget(
                rate,
                min(limits, default=None),
                minutes and max(minutes / len(stages), (minutes - spent) / (len(later) + 1)),
                run.stage(stage.name)["seconds"],
            )
            if budget.share_spent(stage.trained.step_count) >= 1:
                continue
            report = Report(run, stage.name, budget, verbose)
            watchers = [
                budget,
                report,
                Checkpoint(run.checkpoint, save_seconds, None, run.write_record),
            ]
            if replicas.count() == 1:  # Generation is for one device.
                watchers.append(Previews(run.path / "samples", stage.preview, f"{stage.name}-"))
            try:
                with report.bar:
                    stage.fit(
                        *kept,
                        batch_size=batch_size,
                        epochs=2**31,
                        initial_epoch=stage.trained.step_count // _REPORT_STEPS,
                        steps_per_epoch=_REPORT_STEPS,
                        validation_data=tuple(validation) if len(validation[0]) else None,
                        augment=augment if stage.trained is model else None,
                        callbacks=[*watchers, *callbacks],
                        verbose=0,
                    )
            finally:
                budget.on_train_end()
            if budget.interrupted:
                raise KeyboardInterrupt(f"Saved at step {budget.step}. The same command resumes.")
        if not getattr(model, "has_prior", True):
            raise ValueError(f"The prior in {output} is older than its codes. Raise the limit.")
        run.write_preset(model)
    return model


def _digest(model: Any) -> str:
    return hashlib.sha256(b"".join(x.tobytes() for x in weights_of(model).values())).hexdigest()


def _check_limits(minutes: float | None, learning_rate: float | None, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None:
            require_integer(name, count, 1)
    for name, value in {"minutes": minutes, "learning_rate": learning_rate}.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"`{name}` is {value}. Expected a number above 0.")


def _stages(model: Any, x: Any) -> list[Stage]:
    def sample(count: int = 16) -> np.ndarray:
        labels = np.arange(count) % model.num_classes if model.num_classes else None
        return model.sample(count, labels=labels, seed=0)

    if isinstance(model, VQVAE):
        return [
            Stage("autoencoder", model.fit, model, lambda: model.reconstruct(x[:16])),
            Stage("prior", model.fit_prior, model.prior, sample),
        ]
    if model.is_vocoder:
        clip = x[0][: _PREVIEW_SECONDS * model.sample_rate]
        return [Stage("model", model.fit, model, lambda: model.vocode(model.mel(clip), seed=0))]
    return [Stage("model", model.fit, model, sample)]
