"""What the image families share: shapes, pixel ranges and masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasgen.backend import Tensor, replicas, to_numpy
from kerasgen.batches import Shuffled
from kerasgen.checks import require_finite
from kerasgen.models.labelled_model import LabelledModel


class ImageModel(LabelledModel):
    """The base of the image families.

    Args:
        image_shape: `(height, width, channels)`.
        num_classes: The number of labels, for a conditional model.
        class_names: Names that may be used in place of label numbers.
        value_range: The values of black and white in the images that you pass in.
    """

    data_kind = "images"
    default_batch_size = 32
    # How far past `value_range` images may reach, as a share of it: resizing can overshoot.
    range_slack = 0.25

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        class_names: Sequence[str] | None = None,
        value_range: Sequence[float] = (0, 255),
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, class_names, **kwargs)
        if len(image_shape) != 3 or min(image_shape) < 1:
            raise ValueError(
                f"`image_shape` must be (height, width, channels), such as (28, 28, 1), not "
                f"{tuple(image_shape)}."
            )
        if len(value_range) != 2 or not value_range[0] < value_range[1]:
            raise ValueError(f"`value_range` must be (black, white), rising, not {value_range}.")
        self.image_shape = self.sample_shape = tuple(int(size) for size in image_shape)
        self.value_range = tuple(float(value) for value in value_range)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "image_shape": list(self.image_shape),
            "value_range": list(self.value_range),
        }

    @property
    def data_form(self) -> tuple[int, ...]:
        return self.image_shape

    # Checks on what users pass in.

    def as_images(self, images: Any, shape: Sequence[int] | None = None) -> np.ndarray:
        """A checked batch, `(n, *shape)`, still in `value_range`. Grey needs no channel axis."""
        shape, values = tuple(shape or self.image_shape), to_numpy(images)
        if shape[-1] == 1 and values.shape[1:] == shape[:2]:
            values = values[..., None]
        if values.shape[1:] != shape:
            raise ValueError(
                f"The images have shape {values.shape}, but this model expects a batch with "
                f"channels last: (n, {', '.join(map(str, shape))}). For one image, pass "
                "`image[None]`."
            )
        if not values.size:
            return values
        low, high = float(values.min()), float(values.max())
        if not np.isfinite([low, high]).all():
            raise ValueError("The images hold NaN or infinite values. Expected finite pixels.")
        black, white = self.value_range
        slack = (white - black) * self.range_slack
        # Unit-range or standardised images would pass for almost black ones.
        faint = (black, white) == (0, 255) and 0 < high <= (4 if values.dtype.kind == "f" else 1)
        if faint or low < black - slack or high > white + slack:
            raise ValueError(
                f"The images run from {low:.3g} to {high:.3g}, but this model's `value_range` is "
                f"({black:g}, {white:g}). Rescale them, or make the model with their "
                "`value_range`, such as `value_range=(0, 1)`."
            )
        return values

    def as_mask(self, mask: Any, count: int) -> np.ndarray:
        """`(count, height, width, 1)` booleans, True where pixels are missing."""
        values, size = to_numpy(mask), self.image_shape[:2]
        if values.shape not in (size, (count, *size)) or not np.isin(values, (0, 1, 255)).all():
            raise ValueError(
                f"`mask` must be True where pixels are missing and False elsewhere, with shape "
                f"{size} or {(count, *size)}. Got {values.dtype} of shape {values.shape}."
            )
        return np.broadcast_to(values[..., None] != 0, (count, *size, 1))

    def check_batch(self, data: Any, labels: Any) -> None:
        count = len(self.as_images(data))
        if self.num_classes:
            self.required_labels(labels, count)

    def array_arguments(
        self, x: Any, y: Any, sample_weight: Any, options: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        images = self.as_images(x)
        labels = self.training_labels(y, len(images))
        if not (training and options.get("shuffle", True)) and replicas.count() == 1:
            return {**options, "x": images, "y": labels, "sample_weight": sample_weight}
        options = {**options, **({"shuffle": False} if training else {})}
        batches = Shuffled(
            [array for array in (images, labels, sample_weight) if array is not None],
            options.pop("batch_size") or self.default_batch_size,
            options.pop("steps_per_epoch", None),
            **self.batch_stream(options, training),
        )
        return {**options, "x": batches}

    # Units.

    def to_unit(self, images: Tensor) -> Tensor:
        """From `value_range` to float32 in [-1, 1], with a channel axis."""
        black, white = self.value_range
        images = ops.reshape(ops.cast(images, "float32"), (-1, *self.image_shape))
        return ops.clip((images - black) * (2 / (white - black)) - 1, -1.0, 1.0)

    @property
    def output_dtype(self) -> str:
        return "uint8"

    def to_pixels(self, unit: Any) -> Any:
        """From [-1, 1] to the scale of the output, before rounding."""
        return (unit + 1) * 127.5

    def to_output(self, pixels: np.ndarray) -> np.ndarray:
        limit = np.iinfo(self.output_dtype).max
        return np.clip(np.round(require_finite(pixels)), 0, limit).astype(self.output_dtype)

    def from_output(self, pixels: Any) -> Any:
        """From the scale of the output to `value_range`."""
        black, white = self.value_range
        return black + pixels * ((white - black) / self.to_pixels(1.0))

    def keep_known(self, images: np.ndarray, mask: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """`filled` under the mask, and `images` elsewhere."""
        black, white = self.value_range
        known = self.to_output(self.to_pixels((images - black) * (2 / (white - black)) - 1))
        return np.where(mask, filled, known)
