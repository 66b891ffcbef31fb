"""Every figure that suits a model, in one call."""

import math
from typing import Any

import numpy as np

from kerasgen import audio, images, progress
from kerasgen import data as sources
from kerasgen.checks import require_integer
from kerasgen.metrics import speech
from kerasgen.metrics.distances import Features
from kerasgen.metrics.fidelity import codebook_usage, psnr
from kerasgen.models.ddpm import DDPM
from kerasgen.models.diffwave import DiffWave
from kerasgen.models.pixel_model import PixelModel
from kerasgen.models.vqvae import VQVAE

_BOUND_TERMS = 16
_SCORED_SECONDS = 20  # PESQ's library cannot take recordings of many sentences.
_STRETCHES = 8


class Scores(dict[str, float]):
    """Figures by name. `split` names the part of the data that was scored, if it has parts."""

    split: str | None = None


def evaluate(
    model: Any,
    data: Any,
    count: int = 256,
    *,
    split: str = "test",
    features: Features | None = None,
    seed: int = 0,
) -> Scores:
    """Score a model on held-out data.

    Args:
        model: Of any family.
        data: Anything that `data.load` opens.
        count: The most examples to use, and so the number of samples to compare them with.
        split: "test", "validation" or "train", of data that has parts. Validation data stands in
            for missing test data.
        features: For the distances between samples and data. By default a small version of
            the image or of the spectrogram, which needs no download and sees only coarse faults.
        seed: Of the samples.
    """
    source = sources.load(data, model.data_kind, split).first(require_integer("count", count, 1))
    x, y = model.examples_from(source)
    scores = Scores(_figures(model, x, y, features, seed))
    scores.split = source.split
    return scores


def _figures(model: Any, x: Any, y: Any, features: Features | None, seed: int) -> dict[str, float]:
    count = len(x)
    figures: dict[str, float] = {"examples": count}
    if model.is_vocoder:
        return figures | _vocoder_figures(model, x, seed)
    if model.data_kind == "audio":
        real = np.stack([np.pad(c, (0, model.length))[: model.length] for c in x])
        features = features or coarse_spectrogram(model.sample_rate)
    else:
        real = model.space.finished(model.space.checked(x))
        figures |= _image_figures(model, x, y, real, seed)
        features = features or Features(
            "8 x 8 pixels", lambda x: _thumbnails(model.space.as_bytes(x))
        )
    if count < 2 or (isinstance(model, VQVAE) and not model.has_prior):
        return figures
    return figures | features.distances(real, model.sample(count, labels=y, seed=seed))


def coarse_spectrogram(sample_rate: int) -> Features:
    """The log mel of a clip, averaged over eight stretches of time."""
    recipe = audio.MelRecipe(sample_rate, hop=128, fft_size=512, bands=16)

    def extract(clips: np.ndarray) -> np.ndarray:
        mels = np.stack([recipe(clip) for clip in clips])
        parts = np.array_split(mels, min(_STRETCHES, mels.shape[1]), axis=1)
        return np.stack([part.mean(axis=1) for part in parts], axis=1) / 4

    return Features("coarse mel", extract)


def _thumbnails(batch: np.ndarray) -> np.ndarray:
    return np.stack([images.conform(image, (8, 8, image.shape[-1])) for image in batch]) / 255


def _image_figures(model: Any, x: Any, y: Any, real: np.ndarray, seed: int) -> dict[str, float]:
    if isinstance(model, DDPM):
        bound = model.bits_per_dim(x, y, steps=min(_BOUND_TERMS, model.timesteps), seed=seed)
        return {"bits per dimension (estimated bound)": float(bound.mean())}
    if isinstance(model, PixelModel):
        return likelihood_figures(model, x, y)
    return autoencoder_figures(model, x, y, real)


def likelihood_figures(model: PixelModel, x: Any, y: Any) -> dict[str, float]:
    nats = -float(model.log_prob(x, y).mean(dtype=np.float64))
    return {"nats": nats, "bits per dimension": nats / math.log(2) / math.prod(model.image_shape)}


def autoencoder_figures(model: VQVAE, x: Any, y: Any, real: np.ndarray) -> dict[str, float]:
    codes = model.encode(x)
    figures = {
        "PSNR": psnr(model.space.to_unit(real), model.space.to_unit(model.decode(codes)), 2),
        "codebook usage": codebook_usage(codes, model.num_codes),
    }
    if model.has_prior:
        figures["prior bits per code"] = float(model.prior.bits_per_dim(codes, y).mean())
    return figures


def _vocoder_figures(model: DiffWave, clips: list[np.ndarray], seed: int) -> dict[str, float]:
    rate, rows = model.sample_rate, []
    for clip in progress.track(clips, "Scoring", len(clips)):
        real = clip[: _SCORED_SECONDS * rate]
        made = model.vocode(model.mel(real), seed=seed)
        distance = speech.mel_distance(real, made, model.mel_recipe)
        rows.append((distance, speech.pesq(real, made, rate), speech.stoi(real, made, rate)))
    columns = zip(("mel distance", "PESQ", "STOI"), np.transpose(rows), strict=True)
    figures = {}
    for name, values in columns:  # A clip may be too short or too quiet for a figure.
        if len(scored := values[~np.isnan(values)]):
            figures[name] = float(scored.mean())
        figures[f"{name} examples"] = len(scored)
    return figures
