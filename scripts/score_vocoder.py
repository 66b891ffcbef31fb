"""Score a vocoder and its ablations on LJ Speech, and print the table of its card.

    python scripts/score_vocoder.py diffwave_ljspeech --data FOLDER [--split validation]

Wide-band PESQ, STOI and DNSMOS (P.835 overall and P.808), at 16 kHz, averaged over the clips.
"""

import argparse
from pathlib import Path

import librosa
import numpy as np
from preset_data import ljspeech_paths

from kerasgen import DiffWave, audio, metrics, zoo


def scores(real: np.ndarray, made: np.ndarray, rate: int) -> list[float]:
    opinions = metrics.dnsmos(made[: len(real)], rate)
    return [metrics.pesq(real, made, rate), metrics.stoi(real, made, rate), *opinions]


def griffin_lim(model: DiffWave, mel: np.ndarray) -> np.ndarray:
    recipe = model.mel_recipe
    magnitude = np.maximum(np.exp(recipe.to_log(mel)) @ np.linalg.pinv(recipe.filters), 0)
    return librosa.griffinlim(magnitude.T, n_iter=32, hop_length=recipe.hop, random_state=0)


def with_untrained_denoiser(model: DiffWave) -> DiffWave:
    fresh = DiffWave.from_config(model.get_config())
    fresh.network.prior.set_weights(model.network.prior.get_weights())
    fresh.reset_average()
    return fresh


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    args = parser.parse_args()
    model = zoo.load(args.preset)
    untrained, rate = with_untrained_denoiser(model), model.sample_rate
    paths = ljspeech_paths(args.data, args.split)
    clips = [audio.read(path, rate) for path in paths]
    mels = [model.mel(clip) for clip in clips]
    published = [args.data / "ljspeech/published/base" / path.name for path in paths]
    rows = {
        "Recordings": lambda: clips,
        "Published BASE": lambda: [audio.read(path, rate) for path in published],
        "Griffin-Lim": lambda: [griffin_lim(model, mel) for mel in mels],
        "Untrained denoiser": lambda: untrained.vocode(mels, warm_start=False, seed=0),
        "From noise": lambda: model.vocode(mels, warm_start=False, seed=0),
        "Warm start alone": lambda: model.vocode(mels, steps=0, seed=0),
        "Default": lambda: model.vocode(mels, seed=0),
    }
    if args.split != "test":
        del rows["Published BASE"]
    for name, make in rows.items():
        means = np.mean([scores(*pair, rate) for pair in zip(clips, make(), strict=True)], axis=0)
        print("| {} | {:.2f} | {:.3f} | {:.2f} | {:.2f} |".format(name, *means), flush=True)


if __name__ == "__main__":
    main()
