"""The task of a DDPM with `upsampling`."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from kerasgen import noise
from kerasgen.backend import Tensor, to_numpy
from kerasgen.checks import require_integer
from kerasgen.data.source import Source
from kerasgen.images import MOST_PIXELS
from kerasgen.metrics.fidelity import psnr
from kerasgen.models.base import Batch
from kerasgen.models.conditions import Condition
from kerasgen.models.ddpm import tiling
from kerasgen.models.ddpm.given_arrays import GivenArrays
from kerasgen.models.ddpm.resampling import faithful, resized
from kerasgen.models.ddpm.synthesis import Synthesis
from kerasgen.models.denoiser import Example, Given, SamplingLoop
from kerasgen.networks.denoising import UNetConfig

_DETAIL_GAIN = 8.0  # Brings what enlarging leaves out of a photograph to about unit variance.
_PREVIEWS = 9


def cropped(space: Any, factor: int) -> Any:
    """`space` for an upsampler, which trains on crops of pictures at their own resolution."""
    require_integer("upsampling", factor, 2, 8)
    if space.kind != "images" or space.shape[0] % factor or space.shape[1] % factor:
        raise ValueError(f"`upsampling={factor}` needs an `image_shape` whose sides it divides.")
    return dataclasses.replace(space, is_cropped=True)


class SmallPictures(GivenArrays):
    """Training makes these from the data, so `fit` takes labels alone."""

    @classmethod
    def of(cls, labels: Condition, large: Any, factor: int) -> GivenArrays:
        shape = (large.shape[0] // factor, large.shape[1] // factor, large.shape[2])
        return cls.beside(labels, dataclasses.replace(large, shape=shape, is_cropped=False))

    @property
    def in_training(self) -> Condition:
        return self.labels

    def of_source(self, source: Source) -> Any:
        return self.labels.of_source(source)

    def measured(self, data: Any, batches: Iterable[Any]) -> Condition:
        return self.of(self.labels, data, data.shape[0] // self.space.shape[0])


class Upsampling(Synthesis):
    """Only the detail that the small picture lacks is diffused, so shrinking a result undoes it."""

    diffuses_the_data, prediction, usual_steps = False, "clean", (2, "trailing")
    verbs, usage = ("sample", "upsample", "export"), "large = model.upsample(images, seed=0)"
    usual_architecture = "unet"

    large = property(lambda self: self.model.space)
    small = property(lambda self: self.model.condition.space)
    factor = property(lambda self: self.model.upsampling)

    @property
    def usual_unet(self) -> UNetConfig:
        return UNetConfig((64,), middle_attention=False, patch=self.factor)

    @property
    def context_channels(self) -> int:
        return self.large.shape[-1]

    def shrunk(self, images: Tensor) -> Tensor:
        return resized(images, self.small.shape[:2])

    def enlarged(self, small: Tensor) -> Tensor:
        return resized(small, self.large.shape[:2], faithful)

    def for_training(self, batch: Batch, key: noise.Key) -> Example:
        small = self.shrunk(batch.data)
        given = {"label": batch.labels, "condition": self.small.from_unit(small)}
        detail = (batch.data - self.enlarged(small)) * _DETAIL_GAIN
        return Example(detail, given, self.context(detail, given, None, None))

    def context(self, noisy: Tensor, labels: Any, known: Tensor, missing: Tensor) -> Tensor:
        """The small picture's own finest detail, which would be faint beside its colours."""
        small = self.small.to_unit(labels["condition"])
        half = [-(-side // 2) for side in self.small.shape[:2]]
        detail = small - resized(resized(small, half), self.small.shape[:2])
        return self.enlarged(detail) * _DETAIL_GAIN

    def finished(self, diffused: Tensor, given: Given) -> Tensor:
        detail, small = diffused / _DETAIL_GAIN, self.small.to_unit(given.labels["condition"])
        return detail + self.enlarged(small - self.shrunk(detail))

    def results(self, images: Any, seed: int | None, labels: Any, loop: SamplingLoop) -> np.ndarray:
        """A batch of pictures of any size, enlarged tile by tile."""
        images, seed = self.small.checked_at_any_size(images), int(noise.resolve_seed(seed)) % 2**32
        count, height, width, channels = images.shape
        shape = (height * self.factor, width * self.factor, channels)
        if math.prod(shape[:2]) > MOST_PIXELS:
            raise ValueError(
                f"A result would have over {MOST_PIXELS:,} pixels. Cut the picture up."
            )
        condition, results = self.model.condition, np.empty((count, *shape), self.large.dtype)
        labels = condition.labels.or_unlabelled(labels, count)
        for i, image in enumerate(images):

            def enlarge(tiles: np.ndarray, start: np.ndarray, i: int = i) -> np.ndarray:
                given = condition.of_checked(None if labels is None else labels[i], tiles)
                return loop.results(len(tiles), seed, given, start)

            made = tiling.enlarged(image, self.small.shape, self.factor, [seed, i], enlarge)
            results[i] = self.large.finished(made)
        return results

    def preview(self, examples: Any) -> np.ndarray | None:
        if examples is None:
            return None
        crops = np.stack([tiling.centre(each, self.large.shape) for each in examples[:_PREVIEWS]])
        return self.model.sample(labels=self._given_for(crops, None), seed=0)

    def to_score(self, x: Any, y: Any, count: int) -> tuple[np.ndarray, Any]:
        crops, labels = tiling.some_windows(x, y, self.large.shape[:-1], count)
        return crops, self._given_for(crops, labels)

    def _given_for(self, crops: np.ndarray, labels: Any) -> dict[str, Any]:
        small = self.small.results(self.shrunk(self.large.to_unit(crops)))
        return {"label": labels, "condition": small}

    def figures(self, x: Any, y: Any, seed: int) -> dict[str, float]:
        unit = self.large.to_unit
        bicubic = resized(self.small.to_unit(y["condition"]), self.large.shape[:2])
        return {
            "PSNR": psnr(unit(x), unit(self.model.sample(labels=y, seed=seed)), peak=2),
            "PSNR of bicubic": psnr(unit(x), to_numpy(bicubic).clip(-1, 1), peak=2),
        }
