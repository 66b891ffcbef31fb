"""Score a vocoder beside its peers, and print the tables of its card.

    python scripts/score_vocoder.py PRESET --data FOLDER [--split validation] [--tables tts ...]

Scores are means over the clips, at 16 kHz. PESQ is wide-band. Distill-MOS and DNSMOS (P.835 overall
and P.808) predict listeners' opinions; Distill-MOS needs `pip install --no-deps distillmos
xls-r-sqa`. For those two, every clip but LJ Speech's is first brought to one level.
"""

import argparse
import contextlib
import functools
import sys
from pathlib import Path
from unittest import mock

import hard_sounds
import numpy as np
import torch
import vocoder_peers
from toolkit_mels import TOOLKITS, toolkit_mel
from vocoder_data import Clips, instruments, ljspeech_clips

from kerasgen import DiffWave, audio, metrics, zoo

RATE, LEVEL = 16000, 0.05
PEER_RECIPE = audio.RECIPES["tacotron2"]
SETTINGS = {
    "`steps=0`": {"steps": 0},
    '`"fast"`': {"quality": "fast"},
    "Default": {},
    '`"best"`': {"quality": "best"},
}


@functools.cache
def distill_mos() -> torch.nn.Module:
    sys.modules["torchaudio"] = mock.MagicMock()  # Imported, but never called.
    with contextlib.redirect_stdout(sys.stderr):
        import distillmos

        del sys.modules["torchaudio"]
        return distillmos.ConvTransformerSQAModel().eval()


@torch.inference_mode()
def opinions(waves: Clips, rate: int, as_it_is: bool = False) -> list[float]:
    """Distill-MOS, DNSMOS overall and P.808."""
    rows = []
    for wave in waves:
        wave = audio.resample(wave, rate, RATE)
        levelled = np.clip(wave * LEVEL / wave.std(), -1, 1)
        distill = float(distill_mos()(torch.tensor(levelled)[None]))
        rows.append([distill, *metrics.dnsmos(wave.clip(-1, 1) if as_it_is else levelled, RATE)])
    return list(np.mean(rows, axis=0))


def pesq(clips: Clips, made: Clips, rate: int) -> float:
    return float(np.mean([metrics.pesq(*pair, rate) for pair in zip(clips, made, strict=True)]))


def print_head(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def print_row(name: str, *figures: float) -> None:
    print(f"| {name} | {' | '.join(f'{x:.2f}' for x in figures)} |", flush=True)


class Scorer:
    def __init__(self, model: DiffWave, data: Path, split: str, beside: str | None) -> None:
        self.model, self.rate, self.data, self.split = model, model.sample_rate, data, split
        self.others = [zoo.load(beside)] if beside else []
        paths = sorted(data.glob(f"voices/{split}/*.wav"))
        self.readers = [audio.read(path, self.rate) for path in paths]

    @functools.cached_property
    def peer(self) -> vocoder_peers.Vocoder:
        return vocoder_peers.hifigan_v2(self.data / "hifigan_v2/generator.safetensors")

    def again(self, clips: Clips, model: DiffWave | None = None, **settings) -> Clips:
        model = model or self.model
        mels = [model.mel(clip, self.rate) for clip in clips]
        waves = model.vocode(mels, recipe=model.mel_recipe, seed=0, **settings)
        return [audio.resample(wave, model.sample_rate, self.rate) for wave in waves]

    def tts(self) -> None:
        mels = [np.float32(np.load(p)) for p in sorted(self.data.glob(f"tts_mels/{self.split}/*"))]
        print_head("Text-to-speech mels", "Distill-MOS", "DNSMOS overall", "P.808")
        print_row("HiFi-GAN V2", *opinions(list(map(self.peer, mels)), PEER_RECIPE.sample_rate))
        for name, settings in SETTINGS.items():
            made = self.model.vocode(mels, recipe=PEER_RECIPE, seed=0, **settings)
            print_row(name, *opinions(made, self.rate))

    def ljspeech(self) -> None:
        clips = ljspeech_clips(self.data, self.split, self.rate)
        settings = {**SETTINGS, "From noise": {"warm_start": False}}
        self._recordings("LJ Speech", clips, settings, as_it_is=True)

    def voices(self) -> None:
        self._recordings("Other voices", self.readers, SETTINGS, as_it_is=False)

    def _recordings(self, title: str, clips: Clips, settings: dict, as_it_is: bool) -> None:
        rates = (self.rate, PEER_RECIPE.sample_rate)
        peers = [self.peer(PEER_RECIPE(audio.resample(clip, *rates))) for clip in clips]
        rows = {
            "Recordings": clips,
            "HiFi-GAN V2": [audio.resample(wave, *rates[::-1]) for wave in peers],
            **{name: self.again(clips, **options) for name, options in settings.items()},
        }
        print_head(title, "PESQ", "Distill-MOS", "DNSMOS overall", "P.808")
        for name, made in rows.items():
            made = [wave[: len(clip)] for wave, clip in zip(made, clips, strict=True)]
            print_row(name, pesq(clips, made, self.rate), *opinions(made, self.rate, as_it_is))

    def recipes(self) -> None:
        print_head("Other voices, by `recipe`", "PESQ")
        for name in TOOLKITS:
            mels = [toolkit_mel(name, clip, self.rate) for clip in self.readers]
            made = self.model.vocode(mels, recipe=name, seed=0)
            print_row(f"`{name}`", pesq(self.readers, made, self.rate))

    def hard(self) -> None:
        """Each model's spectral error, and PESQ where the sound is a voice."""
        readers, rate, models = self.readers, self.rate, [self.model, *self.others]
        sounds = {
            "Sung notes": [hard_sounds.sung_note(pitch, rate) for pitch in hard_sounds.PITCHES],
            "Whispers": list(map(hard_sounds.whispered, readers)),
            "Two voices": list(map(hard_sounds.together, readers[::2], readers[1::2])),
            "Music": [0.5 * clip[: 6 * rate] for clip in instruments(self.split, rate)],
        }
        print_head("Sound", *["Spectral error, dB"] * len(models), *["PESQ"] * len(models))
        for name, clips in sounds.items():
            made = [self.again(clips, model) for model in models]
            errors = [np.mean(list(map(hard_sounds.spectral_error, clips, x))) for x in made]
            print_row(name, *errors, *(pesq(clips, x, rate) for x in made if name != "Music"))


def main() -> None:
    tables = ["tts", "ljspeech", "voices", "recipes", "hard"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--beside", help="another vocoder, for the table of hard sounds")
    args = parser.parse_args()
    scorer = Scorer(zoo.load(args.preset), args.data, args.split, args.beside)
    for table in args.tables:
        getattr(scorer, table)()


if __name__ == "__main__":
    main()
