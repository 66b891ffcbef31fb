"""What the image families share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kerasgen.backend import replicas
from kerasgen.batches import Shuffled
from kerasgen.models.labelled_model import LabelledModel
from kerasgen.models.spaces import ValueRange, image_space
from kerasgen.source import Source


class ImageModel(LabelledModel):
    """The base of the image families.

    Args:
        image_shape: `(height, width, channels)`.
        num_classes: The number of labels, for a conditional model.
        class_names: Names that may be used in place of label numbers.
        value_range: The lowest and the highest value of the images, or "auto".
    """

    data_kind = "images"
    default_batch_size = 32

    def __init__(
        self,
        image_shape: Sequence[int],
        num_classes: int | None = None,
        class_names: Sequence[str] | None = None,
        value_range: ValueRange = (0, 255),
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, class_names, **kwargs)
        self.space = image_space(image_shape, value_range)
        self.image_shape = self.sample_shape = self.space.shape

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "image_shape": list(self.image_shape),
            "value_range": np.array(self.value_range).tolist(),
        }

    @property
    def value_range(self) -> Any:
        return self.space.value_range

    @property
    def data_form(self) -> tuple[int, ...]:
        return self.image_shape

    def examples_from(self, source: Source) -> tuple[Any, Any]:
        images, labels = super().examples_from(source)
        return self.space.from_files(images), labels

    def measure(self, batches: Iterable[Any]) -> None:
        self.space = self.space.measured(batches)

    def check_batch(self, data: Any, labels: Any) -> None:
        count = len(self.space.checked(data))
        if self.num_classes:
            self.required_labels(labels, count)

    def array_arguments(
        self, x: Any, y: Any, sample_weight: Any, options: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        images = self.space.checked(x)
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
