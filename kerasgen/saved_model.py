"""The TensorFlow loops around the models' own compiled functions that make up a SavedModel."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from kerasgen import noise
from kerasgen.backend import Tensor
from kerasgen.models.base import GenerativeModel
from kerasgen.models.diffwave import DiffWave
from kerasgen.models.image_model import ImageModel
from kerasgen.models.vqvae import VQVAE

_SEED = tf.TensorSpec((), tf.int32, name="seed")


def write(model: GenerativeModel, path: Path, settings: dict[str, Any]) -> None:
    archive = tf.Module()
    archive.weights = [average.value for _, average in model.weight_pairs().values()]
    if isinstance(model, DiffWave):
        archive.serve = _vocoder(model, settings)
    elif isinstance(model, ImageModel):
        archive.serve = _generator(model, settings)
    signatures = {"serving_default": archive.serve}
    if isinstance(model, VQVAE):
        archive.encode, archive.decode = _coder(model)
        signatures.update(encode=archive.encode, decode=archive.decode)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(archive, str(path), signatures, options)


def _vocoder(model: DiffWave, settings: dict[str, Any]) -> Any:
    sampler, plan = model.tiled_sampler(**settings)
    run = model.generation_function(sampler, sampler)
    skipped = sampler.lag - sampler.first_start

    def vocode_one(mel: Tensor, key: noise.Key) -> Tensor:
        frames = tf.shape(mel)[0]
        count = (frames + skipped - 1) // sampler.tile_frames + 1
        count = tf.where(frames > 0, count, 0)

        def next_tile(i: Tensor, carry: Any, tiles: Any) -> tuple[Tensor, Any, Any]:
            start = sampler.first_start + i * sampler.tile_frames
            window = tf.gather(mel, tf.clip_by_value(start + sampler.mel_offsets, 0, frames - 1))
            carry, wave = run(carry, window[None], start, frames, key, plan)
            return i + 1, carry, tiles.write(i, wave[0])

        tiles = tf.TensorArray(tf.float32, count, element_shape=(sampler.tile_frames * model.hop,))
        state = (0, sampler.first_carry(), tiles)
        *_, tiles = tf.while_loop(lambda i, *_: i < count, next_tile, state, parallel_iterations=1)
        return tf.reshape(tiles.stack(), (-1,))[skipped * model.hop :][: frames * model.hop]

    def serve(mel: Tensor, seed: Tensor) -> dict[str, Tensor]:
        mel = tf.debugging.check_numerics(mel, "The mel must hold finite numbers")
        audio = tf.map_fn(
            lambda i: vocode_one(mel[i], noise.Key(seed, i[None])),
            tf.range(tf.shape(mel)[0]),
            fn_output_signature=tf.float32,
            parallel_iterations=1,
        )
        return {"audio": tf.clip_by_value(_finite(audio), -1, 1)}

    mel = tf.TensorSpec((None, None, model.mel_recipe.bands), tf.float32, name="mel")
    return _endpoint(serve, mel, _SEED)


def _generator(model: ImageModel, settings: dict[str, Any]) -> Any:
    generate, size = model.sampling_function(**settings), model.batch_sizes[-1]

    def serve(count: Tensor, seed: Tensor, labels: Tensor = None) -> dict[str, Tensor]:
        if labels is not None:
            _require_below(labels, model.num_classes, "Labels")
            labels = tf.broadcast_to(labels, count[None])

        def next_batch(i: Tensor, batches: Any) -> tuple[Tensor, Any]:
            samples = tf.range(i * size, tf.minimum((i + 1) * size, count))
            chosen = None if labels is None else tf.gather(labels, samples)
            return i + 1, batches.write(i, generate(noise.Key(seed, samples), chosen))

        total = (count + size - 1) // size
        shape = (None, *model.image_shape)
        batches = tf.TensorArray(tf.float32, total, infer_shape=False, element_shape=shape)
        _, batches = tf.while_loop(
            lambda i, _: i < total, next_batch, (0, batches), parallel_iterations=1
        )
        return _images(model, batches.concat())

    signature = [tf.TensorSpec((), tf.int32, name="count"), _SEED]
    if model.num_classes:
        signature.append(tf.TensorSpec((None,), tf.int32, name="labels"))
    return _endpoint(serve, *signature)


def _coder(model: VQVAE) -> tuple[Any, Any]:
    def encode(images: Tensor) -> dict[str, Tensor]:
        black, white = model.value_range
        scaled = black + tf.cast(images, tf.float32) * ((white - black) / 255)
        return {"codes": model.encoding_function()(scaled)}

    def decode(codes: Tensor) -> dict[str, Tensor]:
        _require_below(codes, model.num_codes, "Codes")
        return _images(model, model.decoding_function()(codes))

    images = tf.TensorSpec((None, *model.image_shape), tf.uint8, name="images")
    codes = tf.TensorSpec((None, *model.code_shape), tf.int32, name="codes")
    return _endpoint(encode, images), _endpoint(decode, codes)


def _endpoint(function: Any, *inputs: tf.TensorSpec) -> Any:
    return tf.function(function, input_signature=inputs, autograph=False)


def _require_below(values: Tensor, limit: int | None, what: str) -> None:
    valid = tf.reduce_all((values >= 0) & (values < limit))
    tf.Assert(valid, [f"{what} must be 0 or more and below {limit}, not", values])


def _images(model: ImageModel, pixels: Tensor) -> dict[str, Tensor]:
    return {"images": tf.saturate_cast(tf.round(_finite(pixels)), model.output_dtype)}


def _finite(values: Tensor) -> Tensor:
    return tf.debugging.check_numerics(values, "Generation gave NaN or infinite values")
