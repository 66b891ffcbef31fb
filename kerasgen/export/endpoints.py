"""The TensorFlow loops around the models' own compiled functions that make up an export."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kerasgen import noise
from kerasgen.backend import Tensor, portable
from kerasgen.export.trials import MAIN
from kerasgen.models.diffwave import DiffWave
from kerasgen.models.pixel_model import PixelModel
from kerasgen.models.vqvae import VQVAE

_SEED = tf.TensorSpec((), tf.int32, name="seed")


def of(model: Any) -> dict[str, Callable[[Any, dict[str, Any]], Any]]:
    """For each of a model's endpoints, what makes its `tf.function` from the model and settings."""
    if model.is_vocoder:
        return {MAIN: _vocoder, "mel": _mel}
    if isinstance(model, VQVAE):
        return {MAIN: _generator, "encode": _encoder, "decode": _decoder}
    return {MAIN: _generator, **({"log_prob": _log_prob} if isinstance(model, PixelModel) else {})}


def _vocoder(model: DiffWave, settings: dict[str, Any]) -> Any:
    sampler, plan = model.tiled_sampler(**settings)
    prepare, run = model.tile_functions(sampler)
    skipped = sampler.lag - sampler.first_start

    def vocode_one(mel: Tensor, key: noise.Key) -> Tensor:
        frames = tf.shape(mel)[0]
        count = (frames + skipped - 1) // sampler.tile_frames + 1
        count = tf.where(frames > 0, count, 0)

        def next_tile(i: Tensor, carry: Any, tiles: Any) -> tuple[Tensor, Any, Any]:
            start = sampler.first_start + i * sampler.tile_frames
            window = tf.gather(mel, tf.clip_by_value(start + sampler.mel_offsets, 0, frames - 1))
            carry, wave = run(carry, prepare(window[None], start, key), start, frames, key, plan)
            return i + 1, carry, tiles.write(i, wave[0])

        tiles = tf.TensorArray(tf.float32, count, element_shape=(sampler.tile_frames * model.hop,))
        state = (0, sampler.first_carry(), tiles)
        # A second iteration lets the next tile be prepared while this one is sampled.
        *_, tiles = tf.while_loop(lambda i, *_: i < count, next_tile, state, parallel_iterations=2)
        return tf.reshape(tiles.stack(), (-1,))[skipped * model.hop :][: frames * model.hop]

    def serve(mel: Tensor, seed: Tensor) -> dict[str, Tensor]:
        mel = tf.debugging.check_numerics(mel, "The mel must hold finite numbers")
        audio = tf.map_fn(
            lambda i: vocode_one(mel[i], noise.Key(seed, i[None])),
            tf.range(tf.shape(mel)[0]),
            fn_output_signature=tf.float32,
            parallel_iterations=1,
        )
        return _output(model, audio)

    mel = tf.TensorSpec((None, None, model.mel_recipe.bands), tf.float32, name="mel")
    return _endpoint(serve, mel, _SEED)


def _mel(model: DiffWave, _: dict[str, Any]) -> Any:
    recipe, stft = model.mel_recipe, model.mel_recipe.stft

    def mel(audio: Tensor) -> dict[str, Tensor]:
        samples, (before, after) = tf.shape(audio)[1], stft.padding
        places = tf.range(-before, recipe.frame_count(samples) * recipe.hop + after)
        period = tf.maximum(2 * samples - 2, 1)  # Reflect padding, of a clip however short.
        padded = tf.gather(audio, tf.minimum(places % period, -places % period), axis=1)
        return {"mel": recipe.from_magnitude(stft.of_padded(padded).magnitude())}

    return _endpoint(mel, tf.TensorSpec((None, None), tf.float32, name="audio"))


def _generator(model: Any, settings: dict[str, Any]) -> Any:
    generate, size = model.sampling_function(**settings), model.batch_sizes[-1]

    def serve(count: Tensor, seed: Tensor, labels: Tensor = None) -> dict[str, Tensor]:
        labels = _checked_labels(model, labels, count)
        if portable.get():  # ONNX cannot join batches of unequal size.
            return _output(model, generate(noise.Key(seed, tf.range(count)), labels))

        def next_batch(i: Tensor, batches: Any) -> tuple[Tensor, Any]:
            samples = tf.range(i * size, tf.minimum((i + 1) * size, count))
            chosen = None if labels is None else tf.gather(labels, samples)
            return i + 1, batches.write(i, generate(noise.Key(seed, samples), chosen))

        total = (count + size - 1) // size
        shape = (None, *model.sample_shape)
        batches = tf.TensorArray(tf.float32, total, infer_shape=False, element_shape=shape)
        _, batches = tf.while_loop(
            lambda i, _: i < total, next_batch, (0, batches), parallel_iterations=1
        )
        return _output(model, batches.concat())

    return _endpoint(serve, tf.TensorSpec((), tf.int32, name="count"), _SEED, *_label_input(model))


def _log_prob(model: PixelModel, _: dict[str, Any]) -> Any:
    def log_prob(images: Tensor, labels: Tensor = None) -> dict[str, Tensor]:
        labels = _checked_labels(model, labels, tf.shape(images)[0])
        values = model.log_prob_function()(tf.cast(images, tf.float32), labels)
        return {"log_prob": tf.reduce_sum(values, axis=(1, 2, 3))}

    return _endpoint(log_prob, _image_input(model), *_label_input(model))


def _encoder(model: VQVAE, _: dict[str, Any]) -> Any:
    def encode(images: Tensor) -> dict[str, Tensor]:
        return {"codes": model.encoding_function()(tf.cast(images, tf.float32))}

    return _endpoint(encode, _image_input(model))


def _decoder(model: VQVAE, _: dict[str, Any]) -> Any:
    def decode(codes: Tensor) -> dict[str, Tensor]:
        _require_below(codes, model.num_codes, "Codes")
        return _output(model, model.decoding_function()(codes))

    return _endpoint(decode, tf.TensorSpec((None, *model.code_shape), tf.int32, name="codes"))


def _image_input(model: Any) -> tf.TensorSpec:
    return tf.TensorSpec((None, *model.image_shape), model.space.dtype, name="images")


def _label_input(model: Any) -> list[tf.TensorSpec]:
    return [tf.TensorSpec((None,), tf.int32, name="labels")] if model.num_classes else []


def _checked_labels(model: Any, labels: Tensor, count: Tensor) -> Tensor:
    if labels is None:
        return None
    _require_below(labels, model.num_classes, "Labels")
    return tf.broadcast_to(labels, count[None])


def _endpoint(function: Any, *inputs: tf.TensorSpec) -> Any:
    return tf.function(function, input_signature=inputs, autograph=False)


def _require_below(values: Tensor, limit: int | None, what: str) -> None:
    valid = tf.reduce_all((values >= 0) & (values < limit))
    tf.Assert(valid, [f"{what} must be 0 or more and below {limit}, not", values])


def _output(model: Any, values: Tensor) -> dict[str, Tensor]:
    values = tf.debugging.check_numerics(values, "Generation gave NaN or infinite values")
    if model.data_kind == "audio":
        return {"audio": tf.clip_by_value(values, -1, 1)}
    space = model.space
    values = tf.minimum(tf.maximum(values, np.float32(space.low)), np.float32(space.high))
    return {
        "images": values if space.dtype == "float32" else tf.cast(tf.round(values), space.dtype)
    }
