"""Judges a class-conditional preset by a classifier, with checks against collapse and copying."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from kerasgen import metrics

ROOT = Path(__file__).resolve().parent.parent
Loader = Callable[[str], tuple[np.ndarray, np.ndarray]]
TRAINING_EXAMPLES = 40_000  # A small data set gets more epochs, to see at least this many.


def classifier(name: str, load: Loader) -> keras.Model:
    """The one judge of a data set: a small CNN trained on its real images, and then kept."""
    path = ROOT / "runs" / f"classifier_{name}.keras"
    if path.exists():
        return keras.saving.load_model(path)
    keras.utils.set_random_seed(0)
    x, y = load("train")
    layers = [keras.Input(x.shape[1:]), keras.layers.Rescaling(1 / 127.5, -1)]
    for width in (16, 32, 64):
        layers += [keras.layers.Conv2D(width, 3, padding="same", activation="relu")]
        layers += [keras.layers.MaxPooling2D()]
    layers += [keras.layers.Flatten(), keras.layers.Dense(128, "relu")]
    model = keras.Sequential([*layers, keras.layers.Dense(10, "softmax")])
    epochs, batch_size = max(3, TRAINING_EXAMPLES // len(x)), 128
    rate = keras.optimizers.schedules.CosineDecay(3e-3, epochs * len(x) // batch_size)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(x, y, batch_size=batch_size, epochs=epochs, verbose=0)
    path.parent.mkdir(exist_ok=True)
    model.save(path)
    return model


def class_scores(made: np.ndarray, labels: np.ndarray, name: str, load: Loader, split: str) -> dict:
    """`made` and what `load` gives are pictures from 0 to 255."""
    judge, (real, real_labels), (train, _) = classifier(name, load), load(split), load("train")

    def accuracy(x: np.ndarray, y: np.ndarray) -> float:
        return np.mean(judge.predict(x, batch_size=250, verbose=0).argmax(axis=1) == y)

    def spread(pool: np.ndarray | None) -> float:
        some = real[: len(made)]
        return metrics.nearest_distance(made, pool) / metrics.nearest_distance(some, pool)

    return {
        "classified as requested": accuracy(made, labels),
        "classifier on real data": accuracy(real, real_labels),
        "distance to each other": spread(None),
        "distance to training": spread(train),
    }
