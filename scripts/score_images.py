"""Print the figures of an image preset's card, and optionally draw its sample picture.

python scripts/score_images.py NAME --data FOLDER [--split validation] [--picture FILE]
"""

import argparse
import functools
import json
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from preset_data import LOADERS

from kerasgen import VQVAE, images, plots, zoo
from kerasgen.models.pixel_model import PixelModel

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = 500
Loader = Callable[[str], tuple[np.ndarray, np.ndarray]]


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
    epochs, batch_size = 3, 128
    rate = keras.optimizers.schedules.CosineDecay(3e-3, epochs * len(x) // batch_size)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(x, y, batch_size=batch_size, epochs=epochs, verbose=0)
    path.parent.mkdir(exist_ok=True)
    model.save(path)
    return model


def nearest_distance(queries: np.ndarray, pool: np.ndarray) -> float:
    """The mean Euclidean distance from each query to its nearest other image in `pool`."""
    a, b = (x.reshape(len(x), -1).astype(np.float32) / 255 for x in (queries, pool))
    squares = np.square(a).sum(1)[:, None] - 2 * a @ b.T + np.square(b).sum(1)
    if queries is pool:
        np.fill_diagonal(squares, np.inf)
    return float(np.sqrt(squares.min(axis=1).clip(0)).mean())


def class_scores(model: keras.Model, name: str, load: Loader, split: str, seed: int) -> dict:
    judge, (real, real_labels), (train, _) = classifier(name, load), load(split), load("train")

    def accuracy(x: np.ndarray, y: np.ndarray) -> float:
        return np.mean(judge.predict(x, batch_size=250, verbose=0).argmax(axis=1) == y)

    labels, some = np.arange(SAMPLES) % model.num_classes, real[:SAMPLES]
    made = model.sample(SAMPLES, labels=labels, seed=seed)
    return {
        "classified as requested": accuracy(made, labels),
        "classifier on real images": accuracy(real, real_labels),
        "distance to each other": nearest_distance(made, made) / nearest_distance(some, some),
        "distance to training": nearest_distance(made, train) / nearest_distance(some, train),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--picture", type=Path)
    args = parser.parse_args()
    data = json.loads((zoo.folder(args.name) / "recipe.json").read_text())["data"]
    load = functools.cache(functools.partial(LOADERS[data], args.data))
    model, (x, y), figures = zoo.load(args.name), load(args.split), {}
    if isinstance(model, PixelModel):
        figures["nats"] = nats = -model.log_prob(x, y).mean(dtype=np.float64)
        figures["bits per dimension"] = nats / np.log(2) / x[0].size
    if isinstance(model, VQVAE):
        codes = model.encode(x)
        error = np.mean(np.square(model.decode(codes) - x.astype(np.float32)), dtype=np.float64)
        figures["PSNR"] = 10 * np.log10(255**2 / error)
        figures["codes in use"] = len(np.unique(codes)) / model.num_codes
        figures["prior bits per code"] = model.prior.bits_per_dim(codes, y).mean()
    if model.num_classes:
        figures |= class_scores(model, data, load, args.split, seed=int(args.split != "test"))
    print(json.dumps({name: round(float(value), 3) for name, value in figures.items()}))
    if args.picture:
        labels = np.arange(40) % model.num_classes if model.num_classes else None
        images.write(args.picture, plots.grid(model.sample(40, labels=labels, seed=0), columns=10))


if __name__ == "__main__":
    main()
