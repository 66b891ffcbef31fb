"""The kernel distance on DINOv2 features, and checks against collapse and copying.

    python scripts/picture_scores.py SAMPLES DATA_SET --data FOLDER [--split validation]

SAMPLES is a .npy file, or a preset, which draws 96 with the labels of the first training pictures.
It needs `pip install transformers`. Real pictures have a distance of about 0, and 1 in both checks.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
from preset_data import LOADERS

from kerasgen import images, metrics, zoo

HELD_OUT, COUNT = 300, 96
_MEAN, _SPREAD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


@functools.cache
def _network():
    from transformers import AutoModel

    return AutoModel.from_pretrained("facebook/dinov2-small").eval()


def features(pictures: np.ndarray) -> np.ndarray:
    import torch

    x = torch.tensor(pictures).permute(0, 3, 1, 2) / 255
    x = torch.nn.functional.interpolate(x, 112, mode="bicubic").numpy()
    with torch.inference_mode():
        batches = torch.tensor((x - _MEAN) / _SPREAD).split(32)
        return torch.cat([_network()(batch).pooler_output for batch in batches]).double().numpy()


def scores(made: np.ndarray, real: np.ndarray, training: np.ndarray) -> dict[str, float]:
    """All are laid on white at the size of `real`. Each check is a share of what `real` gives."""
    shape = (*real.shape[1:3], 3)
    made, real, training = (
        np.stack([images.conform(x, shape) for x in each])
        for each in (made, real[:HELD_OUT], training)
    )
    count = min(len(made), len(real))

    def nearest(pool: np.ndarray | None) -> float:
        made_to, real_to = (metrics.nearest_distance(x[:count], pool) for x in (made, real))
        return made_to / real_to

    return {
        "distance": metrics.kernel_distance(features(real), features(made)),
        "to each other": nearest(None),
        "to training": nearest(training),
    }


def text_of(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in figures.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples")
    parser.add_argument("name", choices=LOADERS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    args = parser.parse_args()
    load = functools.partial(LOADERS[args.name], args.data)
    (real, _), (training, labels) = load(args.split), load("train")
    if args.samples.endswith(".npy"):
        made = np.load(args.samples)
    else:
        model = zoo.load(args.samples)
        made = model.sample(COUNT, labels=labels[:COUNT] if model.num_classes else None, seed=0)
    print(text_of(scores(made, real, training)))


if __name__ == "__main__":
    main()
