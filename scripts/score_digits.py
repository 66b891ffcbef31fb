"""Print the figures of the card of `diffwave_digits`, and optionally write its sample files.

    python scripts/score_digits.py diffwave_digits --data FOLDER [--split validation] [--whisper]

Whisper needs the `transformers` package.
"""

import argparse
import functools
import json
import re
from pathlib import Path

import numpy as np
from judge import class_scores
from preset_data import FSDD_LENGTH, FSDD_RATE, fsdd_clips

from kerasgen import audio, images, plots, zoo

SAMPLES = 200
RECIPE = audio.MelRecipe(FSDD_RATE, hop=128, fft_size=256, bands=32)
RANGE = 8  # Of a picture, in nepers below its peak.


def pictures(clips: list[np.ndarray]) -> np.ndarray:
    """Log mels as images, whatever the clips' level."""
    mels = np.stack([RECIPE(np.pad(clip, (0, FSDD_LENGTH - len(clip)))) for clip in clips])
    return (1 + (mels - mels.max(axis=(1, 2), keepdims=True)) / RANGE).clip(0)[..., None] * 255


def heard_by_whisper(clips: list[np.ndarray], labels: np.ndarray, names: tuple) -> float:
    """The share of clips whose free transcript is the digit, as a word or a numeral."""
    import transformers

    listen = transformers.pipeline("automatic-speech-recognition", "openai/whisper-tiny")
    options = {"language": "en", "max_new_tokens": 4, "num_beams": 1}
    waves = [audio.resample(clip, FSDD_RATE, 16000) for clip in clips]
    heard = listen(waves, batch_size=8, generate_kwargs=options)
    words = [re.sub(r"\W", "", result["text"].lower()) for result in heard]
    return np.mean([w in (names[y], str(y)) for w, y in zip(words, labels, strict=True)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--whisper", action="store_true")
    parser.add_argument("--samples", type=Path, help="a folder for sample.flac and sample.png")
    args = parser.parse_args()

    @functools.cache
    def shuffled(split: str) -> tuple[list[np.ndarray], np.ndarray]:
        clips, labels = fsdd_clips(args.data, split)
        order = np.random.default_rng(0).permutation(len(clips))
        return [clips[i] for i in order], labels[order]

    load = functools.cache(lambda split: (pictures(shuffled(split)[0]), shuffled(split)[1]))
    model, labels = zoo.load(args.preset), np.arange(SAMPLES) % 10
    made = model.sample(SAMPLES, labels=labels, seed=int(args.split != "test"))
    figures = class_scores(pictures(made), labels, "fsdd", load, args.split)
    if args.whisper:
        figures["Whisper on samples"] = heard_by_whisper(made, labels, model.class_names)
        figures["Whisper on real clips"] = heard_by_whisper(
            *shuffled(args.split), model.class_names
        )
    print(json.dumps({name: round(float(value), 3) for name, value in figures.items()}))
    if args.samples:
        audio.write(args.samples / "sample.flac", made[:10].ravel(), FSDD_RATE)
        fine = audio.MelRecipe(FSDD_RATE, hop=64, fft_size=256, bands=64)
        mels = [plots.spectrogram(fine(clip).clip(-9), zoom=1) for clip in made[:40]]
        images.write(args.samples / "sample.png", plots.grid(mels, columns=10))


if __name__ == "__main__":
    main()
