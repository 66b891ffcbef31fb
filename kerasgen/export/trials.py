"""The calls on which an export must agree with the live model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kerasgen.models.pixel_model import PixelModel
from kerasgen.models.vqvae import VQVAE

MAIN = "serving_default"
_SEED = np.int32(0)
_FRAMES = 24
_DECIBELS, _IDENTICAL_SHARE = 30, 0.8


def run_live(model: Any, settings: Mapping[str, Any], coder_only: bool) -> dict[str, np.ndarray]:
    """For each endpoint, its inputs as "endpoint.name" and its result as "endpoint"."""
    found: dict[str, np.ndarray] = {}

    def record(endpoint: str, result: np.ndarray, **inputs: Any) -> np.ndarray:
        found.update({f"{endpoint}.{k}": np.asarray(v) for k, v in inputs.items() if v is not None})
        found[endpoint] = result
        return result

    random = np.random.default_rng(0)
    if model.is_vocoder:
        wave = _vowels(_FRAMES * model.hop, model.sample_rate, random)
        mel = record("mel", model.mel(wave), audio=wave)
        record(MAIN, model.vocode(mel, seed=_SEED, **settings), mel=mel, seed=_SEED)
        return found
    count = np.int32(16 if isinstance(model, PixelModel | VQVAE) else 1)
    labels = np.arange(count, dtype=np.int32) % model.num_classes if model.num_classes else None
    if not coder_only:
        made = model.sample(count, labels=labels, seed=_SEED, **settings)
        record(MAIN, made, count=count, labels=labels, seed=_SEED)
    if isinstance(model, PixelModel):
        record("log_prob", model.log_prob(made, labels), images=made, labels=labels)
    if isinstance(model, VQVAE):
        codes = random.integers(model.num_codes, size=(count, *model.code_shape), dtype=np.int32)
        images = record("decode", model.decode(codes), codes=codes)
        record("encode", model.encode(images), images=images)
    return found


def _vowels(samples: int, rate: int, random: np.random.Generator) -> np.ndarray:
    """Five voiced sounds. On noise, Griffin-Lim would grow rounding into another phase."""
    phases = 2 * np.pi / rate * np.outer([180, 210, 240, 270, 300], np.arange(samples))
    voiced = sum(np.sin(k * phases) / k**2 for k in range(1, 9))
    return (0.2 * voiced + random.normal(0, 1e-3, phases.shape)).astype(np.float32)


def check(
    model: Any, endpoint: str, call: Callable[..., Any], live: Mapping[str, np.ndarray]
) -> None:
    """Raise unless `call`, the exported endpoint, gives the live result up to rounding."""
    prefix, expected = f"{endpoint}.", live[endpoint]
    made = np.asarray(
        call(**{k.removeprefix(prefix): live[k] for k in live if k.startswith(prefix)})
    )
    if (made.shape, made.dtype) != (expected.shape, expected.dtype) or not _agree(
        model, endpoint, made, expected
    ):
        raise RuntimeError(
            f"The export's `{endpoint}` does not give the live model's result, so nothing was "
            "written. Try the live model on TensorFlow, on the CPU and in float32."
        )


def _agree(model: Any, endpoint: str, made: np.ndarray, expected: np.ndarray) -> bool:
    error = np.abs(made.astype(np.float64) - expected)
    if model.compute_dtype != "float32":  # Half precision takes another path from the same seed.
        return bool(np.isfinite(error).all())
    if model.is_vocoder and endpoint == MAIN:  # Even a vowel's phase can tip now and then.
        allowed = np.sum(np.square(expected), axis=1) * 10 ** (-_DECIBELS / 10)
        return bool(np.mean(np.sum(error**2, axis=1) <= allowed) > 0.5)
    if made.dtype.kind == "f" and made.ndim < 4:
        return bool(np.sum(error**2) <= np.sum(np.square(expected)) * 10 ** (-_DECIBELS / 10))
    if endpoint == "encode":  # Rounding may tip a near tie between two codes.
        return bool(np.mean(error == 0) >= _IDENTICAL_SHARE)
    grey_level = model.space.span / 255 if made.dtype.kind == "f" else 1
    return bool(np.mean(np.all(error <= grey_level, axis=(1, 2, 3))) >= _IDENTICAL_SHARE)
