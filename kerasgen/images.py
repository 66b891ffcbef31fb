"""Reading and writing image files. Pillow loads late: arrays do not need it."""

from pathlib import Path
from typing import Any

import numpy as np

from kerasgen.backend import to_numpy
from kerasgen.checks import require_choice
from kerasgen.files import PathLike, atomic

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read(path: PathLike, channels: int = 3) -> np.ndarray:
    """Read an image upright, as uint8 `(height, width, channels)`, with 1, 3 or 4 channels."""
    from PIL import Image, ImageOps

    require_choice("channels", channels, _MODES)
    with Path(path).open("rb") as file:
        try:
            image = ImageOps.exif_transpose(Image.open(file))
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"Cannot read {path} as an image: {error}") from None
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    return np.atleast_3d(np.array(image.convert(_MODES[channels])))


def write(path: PathLike, image: Any) -> None:
    """Write one uint8 image, in the format that the suffix names."""
    from PIL import Image

    pixels = np.atleast_3d(to_numpy(image))
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[-1] not in _MODES:
        raise ValueError(
            f"The image is {pixels.dtype} of shape {pixels.shape}. Expected uint8 of shape "
            "(height, width, 1, 3 or 4). Lay out a batch with `plots.grid`."
        )
    require_format(path)
    with atomic(path) as scratch:
        Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(scratch)


def require_format(path: PathLike) -> None:
    from PIL import Image

    if Image.registered_extensions().get(Path(path).suffix.lower()) not in Image.SAVE:
        raise ValueError(f"{path} names no image format. End it in .png, .jpg or .webp.")
