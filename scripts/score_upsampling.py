"""Score an upsampler beside bicubic on scikit-image's photographs.

python scripts/score_upsampling.py RUN [--split validation] [--crops FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image

from kerasgen import metrics, zoo

PHOTOGRAPHS = {
    "validation": ["coffee.png"],
    "test": ["astronaut.png", "chelsea.png", "rocket.jpg", "motorcycle_left.png"],
}
DRAWS, CROP = 8, 64


def versions(model, name: str) -> dict[str, np.ndarray]:
    """A photograph, and each way of enlarging its shrunk copy."""
    whole = Image.open(Path(skimage.data.__file__).with_name(name)).convert("RGB")
    real = whole.crop((0, 0, whole.width // CROP * CROP, whole.height // CROP * CROP))
    small = real.resize([side // model.upsampling for side in real.size], Image.BICUBIC)
    draws = model.upsample(np.stack([small] * DRAWS), seed=0)
    return {
        "real": np.array(real),
        "bicubic": np.array(small.resize(real.size, Image.BICUBIC)),
        "one sample": draws[0],
        f"mean of {DRAWS}": np.uint8(draws.mean(axis=0).round()),
    }


def crops(picture: np.ndarray) -> np.ndarray:
    rows = np.split(picture, len(picture) // CROP)
    return np.concatenate([np.split(row, row.shape[1] // CROP, axis=1) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--split", choices=PHOTOGRAPHS, default="test")
    parser.add_argument("--crops", type=Path, help="also save each version's crops here, as .npy")
    args = parser.parse_args()
    model = zoo.load(args.run)
    made = [versions(model, name) for name in PHOTOGRAPHS[args.split]]
    for kind in made[0]:
        if args.crops:
            args.crops.mkdir(exist_ok=True)
            np.save(args.crops / kind, np.concatenate([crops(each[kind]) for each in made]))
        if kind != "real":
            scores = [metrics.psnr(each["real"][None], each[kind][None]) for each in made]
            print(f"{kind}: {np.mean(scores):.2f} dB, the mean of {np.round(scores, 2)}")


if __name__ == "__main__":
    main()
