"""Print the figures of an image preset's card, and optionally draw its sample picture.

python scripts/score_images.py NAME --data FOLDER [--split validation] [--picture FILE]
"""

import argparse
import functools
import json
from pathlib import Path

import numpy as np
from judge import class_scores
from preset_data import LOADERS

from kerasgen import images, plots, zoo

SAMPLES = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--picture", type=Path)
    args = parser.parse_args()
    data = json.loads((zoo.folder(args.name) / "recipe.json").read_text())["data"]
    load = functools.cache(functools.partial(LOADERS[data], args.data))
    model = zoo.load(args.name)
    figures = model.figures(*load(args.split), seed=0)
    if model.num_classes:
        labels = np.arange(SAMPLES) % model.num_classes
        made = model.sample(SAMPLES, labels=labels, seed=int(args.split != "test"))
        figures |= class_scores(made, labels, data, load, args.split)
    print(json.dumps({name: round(float(value), 3) for name, value in figures.items()}))
    if args.picture:
        labels = np.arange(40) % model.num_classes if model.num_classes else None
        images.write(args.picture, plots.grid(model.sample(40, labels=labels, seed=0), columns=10))


if __name__ == "__main__":
    main()
