"""What the image families share: pixel ranges, labels, and generation in batches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from kerasgen import noise, progress
from kerasgen.backend import Tensor, to_numpy
from kerasgen.batches import Shuffled
from kerasgen.checks import require_finite, require_integer
from kerasgen.models.base import GenerativeModel

_LABEL_STREAM = -1
_BATCH_SIZE = 32


class ImageModel(GenerativeModel):
    """The base of the image families.

    Args:
        image_shape: `(height, width, channels)`.
        num_classes: The number of labels, for a conditional model.
        class_names: Names that may be used in place of label numbers.
        value_range: The values of black and white in the images that you pass in.
    """

    # Generation is compiled for these sizes only.
    batch_sizes: tuple[int, ...] = (1, 4, 16)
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
        super().__init__(**kwargs)
        if len(image_shape) != 3 or min(image_shape) < 1:
            raise ValueError(
                f"`image_shape` must be (height, width, channels), such as (28, 28, 1), not "
                f"{tuple(image_shape)}."
            )
        if len(value_range) != 2 or not value_range[0] < value_range[1]:
            raise ValueError(f"`value_range` must be (black, white), rising, not {value_range}.")
        if class_names is not None and num_classes is None:
            num_classes = len(class_names)
        if num_classes is not None:
            num_classes = require_integer("num_classes", num_classes, 1)
        if class_names is not None and len(set(class_names)) != num_classes:
            raise ValueError(f"`class_names` must hold {num_classes} different names.")
        self.image_shape = tuple(int(size) for size in image_shape)
        self.num_classes = num_classes
        self.class_names = None if class_names is None else tuple(map(str, class_names))
        self.value_range = tuple(float(value) for value in value_range)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "image_shape": list(self.image_shape),
            "num_classes": self.num_classes,
            "class_names": self.class_names and list(self.class_names),
            "value_range": list(self.value_range),
        }

    def sampling_function(self, **settings: Any) -> Callable[[noise.Key, Tensor], Tensor]:
        """All of `sample` as one function from a key and labels to float pixels, for export."""
        raise NotImplementedError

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

    def as_labels(self, labels: Any, count: int) -> np.ndarray | None:
        """`count` label numbers, from one label or `count`, each a number or a name."""
        if labels is None:
            return None
        if not self.num_classes:
            raise ValueError(
                "This model takes no labels. Drop them, or make one with `num_classes`."
            )
        values, names = to_numpy(labels), self.class_names or ()
        if values.shape not in ((), (1,), (count,), (count, 1)):
            raise ValueError(
                f"The labels have shape {values.shape}. Expected one label or {count}, as class "
                "numbers and not one-hot."
            )
        known: dict[int | str, int] = {label: label for label in range(self.num_classes)}
        known.update((name, label) for label, name in enumerate(names))
        try:
            numbered = [known[label] for label in values.ravel().tolist()]
        except KeyError as error:
            raise ValueError(
                f"Unknown label {error}. Expected a number from 0 to {self.num_classes - 1}"
                + (f", or one of: {', '.join(names)}." if names else ".")
            ) from None
        return np.broadcast_to(np.array(numbered, np.int32), (count,)).copy()

    def required_labels(self, labels: Any, count: int) -> np.ndarray | None:
        """Like `as_labels`, where a conditional model cannot do without them."""
        if self.num_classes and labels is None:
            raise ValueError(f"This model has {self.num_classes} classes. Pass the images' labels.")
        return self.as_labels(labels, count)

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
        if y is not None and np.shape(y)[:1] != (len(images),):
            raise ValueError(f"There are {len(images)} images, but labels of shape {np.shape(y)}.")
        labels = self.required_labels(y, len(images))
        if labels is None:
            labels = np.zeros(len(images), np.int32)  # Without `y`, Keras drops sample weights.
        if not training or not options.get("shuffle", True):
            return {**options, "x": images, "y": labels, "sample_weight": sample_weight}
        options = {**options, "shuffle": False}
        batches = Shuffled(
            [array for array in (images, labels, sample_weight) if array is not None],
            options.pop("batch_size") or _BATCH_SIZE,
            options.pop("steps_per_epoch", None),
            seed=self.seed,
            first_step=int(self.trained_steps.numpy()),
        )
        return {**options, "x": batches}

    # Units.

    def to_unit(self, images: Tensor) -> Tensor:
        """From `value_range` to float32 in [-1, 1], with a channel axis."""
        black, white = self.value_range
        images = ops.reshape(ops.cast(images, "float32"), (-1, *self.image_shape))
        return ops.clip((images - black) * (2 / (white - black)) - 1, -1.0, 1.0)

    def batch_labels(self, labels: Tensor) -> Tensor:
        """A dataset's labels as int32, `(batch,)`, or `None` if this model takes none."""
        return ops.cast(ops.reshape(labels, (-1,)), "int32") if self.num_classes else None

    @property
    def output_dtype(self) -> str:
        return "uint8"

    def to_pixels(self, unit: Any) -> Any:
        """From [-1, 1] to the scale of the output, before rounding."""
        return (unit + 1) * 127.5

    def to_output(self, pixels: np.ndarray) -> np.ndarray:
        limit = np.iinfo(self.output_dtype).max
        return np.clip(np.round(require_finite(pixels)), 0, limit).astype(self.output_dtype)

    def keep_known(self, images: np.ndarray, mask: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """`filled` under the mask, and `images` elsewhere."""
        black, white = self.value_range
        known = self.to_output(self.to_pixels((images - black) * (2 / (white - black)) - 1))
        return np.where(mask, filled, known)

    # Generation.

    def random_labels(self, key: noise.Key) -> Tensor:
        """The label that each sample gets when none is asked for."""
        return ops.cast(noise.uniform(key, _LABEL_STREAM, ()) * self.num_classes, "int32")

    def labels_or_random(self, key: noise.Key, labels: Tensor) -> Tensor:
        if labels is not None or not self.num_classes:
            return labels
        return self.generation_function("labels", self.random_labels)(key)

    def in_batches(
        self, function: Callable[..., Tensor], count: int, seed: int | None, *arrays: Any
    ) -> np.ndarray:
        """Run `function(key, *rows of the arrays)` over `count` samples, in `batch_sizes`."""
        base_seed, results = noise.resolve_seed(seed), []
        starts = range(0, max(count, 1), self.batch_sizes[-1])
        for start in progress.track(starts, "Working", len(starts)):
            real = min(count - start, self.batch_sizes[-1])
            size = next(size for size in self.batch_sizes if size >= real)
            key = noise.Key(base_seed, np.arange(start, start + size, dtype=np.int32))
            rows = [None if a is None else _padded(a[start : start + real], size) for a in arrays]
            results.append(require_finite(to_numpy(function(key, *rows))[:real]))
        return np.concatenate(results)


def _padded(rows: np.ndarray, size: int) -> np.ndarray:
    rows = rows.astype(np.float32) if rows.dtype.kind == "f" else rows
    return np.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1))
