"""Which backend runs, and moving values in and out of its tensors."""

from typing import Any

import keras
import numpy as np
import optree
from keras import ops

type Tensor = Any

NAME: str = keras.backend.backend()


def to_tensors(structure: Any) -> Any:
    """Convert each array. Doing so once saves time where many calls take the same arguments."""
    return optree.tree_map(
        lambda leaf: leaf if ops.is_tensor(leaf) else ops.convert_to_tensor(leaf), structure
    )


def to_numpy(value: Any) -> np.ndarray:
    """A NumPy view or copy of an array, a nested list or any library's tensor."""
    if hasattr(value, "detach"):  # PyTorch's, whichever backend runs.
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
        return value.numpy()
    return np.asarray(ops.convert_to_numpy(value) if ops.is_tensor(value) else value)
