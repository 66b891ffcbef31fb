"""The vocoder's loops in TensorFlow's own operations, for export."""

from typing import Any

from kerasgen import noise
from kerasgen.audio.mel import MelRecipe
from kerasgen.backend import Tensor


def vocoded(vocoder: Any, settings: dict[str, Any], mels: Tensor, seed: Tensor) -> Tensor:
    import tensorflow as tf

    sampler, plan = vocoder.tiled_sampler(**settings)
    prepare, run = vocoder.tile_functions(sampler)
    skipped, hop = sampler.lag - sampler.first_start, vocoder.recipe.hop

    def vocode_one(index: Tensor) -> Tensor:
        mel, key, frames = mels[index], noise.Key(seed, index[None]), tf.shape(mels)[1]
        count = tf.where(frames > 0, (frames + skipped - 1) // sampler.tile_frames + 1, 0)

        def next_tile(i: Tensor, carry: Any, tiles: Any) -> tuple[Tensor, Any, Any]:
            start = sampler.first_start + i * sampler.tile_frames
            window = tf.gather(mel, tf.clip_by_value(start + sampler.mel_offsets, 0, frames - 1))
            carry, wave = run(carry, prepare(window[None], start, key), start, frames, key, plan)
            return i + 1, carry, tiles.write(i, wave[0])

        tiles = tf.TensorArray(tf.float32, count, element_shape=(sampler.tile_frames * hop,))
        state = (0, sampler.first_carry(), tiles)
        # A second iteration lets the next tile be prepared while this one is sampled.
        *_, tiles = tf.while_loop(lambda i, *_: i < count, next_tile, state, parallel_iterations=2)
        return tf.reshape(tiles.stack(), (-1,))[skipped * hop :][: frames * hop]

    rows = tf.range(tf.shape(mels)[0])
    return tf.map_fn(vocode_one, rows, fn_output_signature=tf.float32, parallel_iterations=1)


def mel(recipe: MelRecipe, audio: Tensor) -> Tensor:
    import tensorflow as tf

    samples, (before, after) = tf.shape(audio)[1], recipe.stft.padding
    places = tf.range(-before, recipe.frame_count(samples) * recipe.hop + after)
    period = tf.maximum(2 * samples - 2, 1)  # Reflect padding, of a clip however short.
    places = tf.abs(places) % period  # ONNX's remainder of a negative number is negative.
    padded = tf.gather(audio, tf.minimum(places, period - places), axis=1)
    return recipe.from_magnitude(recipe.stft.of_padded(padded).magnitude())
