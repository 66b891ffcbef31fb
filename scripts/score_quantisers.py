"""Train a VQ-VAE's autoencoder on CIFAR-10 with each quantiser, for the same time, and score it.

python scripts/score_quantisers.py --data FOLDER [--minutes 5] [--quantisers vq fsq residual]
"""

import argparse
from pathlib import Path

import keras
from preset_data import cifar10

import kerasgen
from kerasgen.callbacks import Budget
from kerasgen.models.vqvae.quantizers import QUANTIZERS

SCORED = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--quantisers", nargs="+", choices=QUANTIZERS, default=QUANTIZERS)
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    args = parser.parse_args()
    training, held_out = (cifar10(args.data, split)[0] for split in ("train", args.split))
    print("| Quantiser | Steps | PSNR, dB | Codes used |\n|---|---|---|---|")
    for name in args.quantisers:
        keras.utils.set_random_seed(0)
        model = kerasgen.VQVAE((32, 32, 3), quantizer=name)
        model.compile()
        budget = Budget(model.usual_rate, minutes=args.minutes)
        model.fit(training, epochs=2**20, callbacks=[budget], verbose=0)
        psnr, used = model.figures(held_out[:SCORED], None, 0).values()
        print(f"| `{name}` | {model.step_count:,} | {psnr:.1f} | {used:.0%} |", flush=True)


if __name__ == "__main__":
    main()
