"""How good a DDPM's pictures are after some minutes of training, beside the peers'.

    python scripts/time_to_quality.py DATA_SET --data FOLDER --minutes 5
    python scripts/time_to_quality.py DATA_SET --data FOLDER --minutes 20 --peer NAME --width 16

Ours is `kerasgen.train` with its defaults. A peer takes as many steps as fit in the minutes, at the
pace of a few timed ones. With `--pace` it stops there, and `--steps` trains for that many on any
device. Samples and a grid go to runs/time_to_quality, for `picture_scores.py`.
"""

import argparse
from pathlib import Path

import numpy as np
from picture_scores import COUNT
from preset_data import LOADERS

import kerasgen
from kerasgen import images, plots

RESULTS = Path(__file__).resolve().parent.parent / "runs/time_to_quality"


def peer_samples(pictures: np.ndarray, args: argparse.Namespace) -> np.ndarray:
    import picture_peers as peers
    import torch

    def make() -> peers.Peer:
        torch.manual_seed(0)
        return peers.PEERS[args.peer](args.width, *pictures.shape[2:])

    steps = args.steps or int(60 * args.minutes / peers.seconds_per_step(make(), pictures))
    print(f"{args.name}, {args.peer}, width {args.width}: {steps} steps", flush=True)
    if args.pace:
        raise SystemExit
    return peers.samples_after(make(), pictures, steps, COUNT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=LOADERS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--peer", choices=("denoising-diffusion-pytorch", "diffusers"))
    parser.add_argument("--width", type=int, default=16, help="of a peer's first level")
    parser.add_argument("--pace", action="store_true")
    parser.add_argument("--architecture", choices=("fast", "unet"))
    parser.add_argument("--autoencoder", help="train on this preset's latents")
    parser.add_argument("--preset", help="fine-tune this one")
    args = parser.parse_args()
    pictures = LOADERS[args.name](args.data, "train")[0]
    given = {name: getattr(args, name) for name in ("architecture", "autoencoder", "preset")}
    options = {name: value for name, value in given.items() if value}
    ours = "-".join(Path(value).name for value in options.values()) or "default"
    who = f"{args.peer}-{args.width}" if args.peer else ours
    stem = RESULTS / f"{args.name}-{who}-{args.steps or int(args.minutes)}"
    if args.peer:
        made = peer_samples(pictures, args)
    else:
        options |= {"steps": args.steps, "minutes": args.minutes}
        made = kerasgen.train("ddpm", pictures, stem, **options).sample(COUNT, seed=0)
    images.write(f"{stem}.png", plots.grid(made, 16))
    np.save(stem, made)


if __name__ == "__main__":
    main()
