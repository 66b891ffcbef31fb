"""Score a vocoder and its ablations on LJ Speech, and print the tables of its card.

    python scripts/score_vocoder.py diffwave_ljspeech --data FOLDER [--split validation]

Wide-band PESQ, STOI and DNSMOS (P.835 overall and P.808), at 16 kHz, averaged over the clips. The
second table needs ffmpeg and Debian's asterisk-core-sounds-en-g722.
"""

import argparse
import subprocess
from pathlib import Path

import librosa
import numpy as np
from preset_data import ljspeech_paths
from scipy.ndimage import gaussian_filter

from kerasgen import DiffWave, audio, metrics, zoo

ASTERISK = Path("/usr/share/asterisk/sounds/en_US_f_Allison")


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


def asterisk(rate: int, split: str) -> list[np.ndarray]:
    """Eight prompts of 3 to 8 seconds."""
    paths = [p for p in sorted(ASTERISK.glob("*.g722")) if 24_000 < p.stat().st_size < 64_000]
    decode = ["-ar", str(rate), "-f", "f32le", "-"]
    return [
        np.frombuffer(subprocess.check_output(["ffmpeg", "-v", "error", "-i", p, *decode]), "<f4")
        for p in paths[split != "test" :: 10][:8]
    ]


def counting_men(data: Path, rate: int, split: str) -> list[np.ndarray]:
    """Each speaker of the Free Spoken Digit Dataset, from zero to nine."""
    take = 0 if split == "test" else 5
    speakers = [path.stem.split("_")[1] for path in sorted(data.glob(f"fsdd/0_*_{take}.wav"))]
    return [
        np.hstack([audio.read(data / f"fsdd/{i}_{name}_{take}.wav", rate) for i in range(10)])
        for name in speakers
    ]


def mean_scores(clips: list[np.ndarray], made: list[np.ndarray], rate: int) -> np.ndarray:
    return np.mean([scores(*pair, rate) for pair in zip(clips, made, strict=True)], axis=0)


def print_ablations(model: DiffWave, clips: list[np.ndarray], published: list[Path]) -> None:
    untrained, rate = with_untrained_denoiser(model), model.sample_rate
    mels = [model.mel(clip) for clip in clips]
    rows = {
        "Recordings": clips,
        "Published BASE": [audio.read(path, rate) for path in published if path.exists()],
        "Griffin-Lim": [griffin_lim(model, mel) for mel in mels],
        "Untrained denoiser": untrained.vocode(mels, warm_start=False, seed=0),
        "From noise": model.vocode(mels, warm_start=False, seed=0),
        "Warm start alone": model.vocode(mels, steps=0, seed=0),
        "Default": model.vocode(mels, seed=0),
    }
    for name, made in rows.items():
        if made:
            means = mean_scores(clips, made, rate)
            print("| {} | {:.3f} | {:.3f} | {:.3f} | {:.3f} |".format(name, *means), flush=True)


def print_other_inputs(model: DiffWave, clips: list[np.ndarray], data: Path, split: str) -> None:
    """PESQ and DNSMOS overall, each beside Griffin-Lim's. Blur is in frames and bands."""
    rate = model.sample_rate
    for name, real, blur in (
        ("Asterisk's English prompts", asterisk(rate, split), 0),
        ("The six men of FSDD", counting_men(data, rate, split), 0),
        ("LJ Speech at -30 dB", [clip * 10**-1.5 for clip in clips], 0),
        ("LJ Speech at +6 dB, clipped", [np.clip(2 * clip, -1, 1) for clip in clips], 0),
        ("LJ Speech, with blurred mels", clips, 0.7),
    ):
        mels = [gaussian_filter(model.mel(clip), blur) for clip in real]
        ours = mean_scores(real, model.vocode(mels, seed=0), rate)
        plain = mean_scores(real, [griffin_lim(model, mel).clip(-1, 1) for mel in mels], rate)
        figures = " | ".join(f"{side[i]:.2f}" for i in (0, 2) for side in (ours, plain))
        print(f"| {name} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    args = parser.parse_args()
    model, paths = zoo.load(args.preset), ljspeech_paths(args.data, args.split)
    clips = [audio.read(path, model.sample_rate) for path in paths]
    print_ablations(model, clips, [args.data / "ljspeech/published/base" / p.name for p in paths])
    print()
    print_other_inputs(model, clips, args.data, args.split)


if __name__ == "__main__":
    main()
