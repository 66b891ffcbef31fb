"""A loss on what the vocoder's sampler really makes, as in InferGrad (Chen et al. 2022).

The denoising loss trains each step alone, on noised recordings. A few long steps from Griffin-Lim
or from noise meet other inputs, and their errors add up.
"""

import functools
import math

from keras import ops, tree

from kerasgen import backend, noise, streams
from kerasgen.audio.mel import MelRecipe
from kerasgen.backend import Tensor
from kerasgen.backend.kernels import pad
from kerasgen.diffusion import process
from kerasgen.diffusion.reverse import ReverseStep, SolverState
from kerasgen.models.diffwave.networks.vocoder import MelFeatures, VocoderNetwork

_EDGE_FRAMES = 3  # The ends of a crop count for nothing.
# At 22,050 Hz: from windows that show single pitch pulses to those that part a man's harmonics.
_WINDOWS = (64, 128, 256, 512, 1024, 2048)


def error_of_samples(
    network: VocoderNetwork, clean: Tensor, condition: MelFeatures, key: noise.Key
) -> Tensor:
    """The spectral error of the default samplers, `(batch,)`. Examples left out get zero."""
    count, (every, starts) = ops.shape(clean)[0], network.sampled_in_training
    clean, condition = tree.map_structure(
        lambda x: ops.stop_gradient(x[::every]), (clean, condition)
    )
    key = key._replace(samples=key.samples[::every])
    errors: Tensor = sum(
        _spectral_distance(_sample(network, condition, key, warm_start), clean, network.recipe)
        for warm_start in starts
    )
    errors = errors * ops.cast(count, "float32") / ops.cast(ops.shape(errors)[0], "float32")
    return ops.reshape(pad(errors[:, None], ((0, 0), (0, every - 1))), (-1,))[:count]


def _sample(
    network: VocoderNetwork, condition: MelFeatures, key: noise.Key, warm_start: bool
) -> Tensor:
    """What `vocode` does, on whole crops instead of tiles."""
    plan, effort = network.default_plan(None, warm_start), network.efforts["balanced"]
    reverse_step = ReverseStep(network.process.prediction)

    def draw(stream: int | Tensor) -> Tensor:
        return network.draw_noise(key, stream, condition)

    def take_step(noisy: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        row = plan.at(step)
        output = network(noisy, ops.zeros_like(noisy[:, 0]) + row.t, condition)
        fresh = draw(streams.SAMPLER_LOSS_STEPS + step)
        return reverse_step(SolverState(noisy), row, output, fresh).noisy, row.t

    signal = draw(streams.SAMPLER_LOSS_START)
    if warm_start and network.start:
        white = network.white_noise(key, streams.SAMPLER_LOSS_GUESS, condition)
        estimate = network.start(network.start.draft(white, condition, 0), None, effort.iterations)
        signal = process.add_noise(estimate, signal, plan.at(0).level)
    steps = ops.arange(len(plan.t), dtype="int32")
    signal, _ = backend.scan(take_step, signal, steps, ops.zeros((), "float32"))
    return network.finish(signal, condition, effort.matches)


def _spectral_distance(made: Tensor, real: Tensor, recipe: MelRecipe) -> Tensor:
    """The mean absolute difference of log mels at several resolutions."""
    edge, scales = _EDGE_FRAMES * recipe.hop, _scales(recipe.sample_rate)
    waves = ops.concatenate([made, real])[:, edge:-edge]
    waves = pad(waves, ((0, 0), (0, -ops.shape(waves)[1] % scales[-1].hop)))
    total = 0
    for scale in scales:
        bands = ops.matmul(scale.stft(waves).magnitude(), scale.filters)
        first, second = ops.split(ops.log(bands + 1e-5), 2)
        total += ops.mean(ops.abs(first - second), axis=(1, 2))
    return total / len(scales)


@functools.cache
def _scales(rate: int) -> list[MelRecipe]:
    longer = 2 ** max(round(math.log2(rate / 22050)), 0)
    return [
        MelRecipe(rate, longer * size // 4, longer * size, bands=size // 8, max_frequency=rate / 2)
        for size in _WINDOWS
    ]
