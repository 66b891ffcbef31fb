"""Reading and writing image files. Pillow loads late: arrays do not need it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kerasgen.backend import to_numpy
from kerasgen.checks import require_choice
from kerasgen.files import PathLike, atomic

MOST_PIXELS = 80_000_000
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read(
    path: PathLike, channels: int = 3, size: Sequence[int] | None = None, background: str = "white"
) -> np.ndarray:
    """Read an image upright, as uint8 `(height, width, channels)`.

    Args:
        path: The file.
        channels: 1, 3 or 4.
        size: Scale it to cover `(height, width)`, and keep the centre.
        background: The colour that shows through transparency, with fewer than 4 channels.
    """
    from PIL import Image, ImageOps

    with _opened(path) as image:
        if size:
            image.draft(None, (4 * max(size),) * 2)  # A large JPEG decodes faster at a fraction.
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these instead of scaling them.
        values = np.asarray(image, np.float32)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray(np.round(values * (255 / white)).clip(0, 255).astype(np.uint8))
    return _converted(image, channels, size, background)


def shape_of(path: PathLike) -> tuple[int, int, int]:
    """An image's upright height and width, and 1 or 3 channels, from its header alone."""
    from PIL import ExifTags, Image

    with _opened(path) as image:
        turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        height, width = image.size if turned else image.size[::-1]
        grey = Image.getmodebase(image.mode) == "L"
        if image.mode == "P" and image.palette:
            grey = all(len(set(colour[:3])) == 1 for colour in image.palette.colors)
        return height, width, 1 if grey else 3


def conform(image: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """An image in another `(height, width, channels)`, as `read` would give it."""
    image = np.atleast_3d(image)
    if image.shape == tuple(shape):
        return image
    if image.dtype != np.uint8:
        raise ValueError(
            f"The images are {image.dtype} of shape {image.shape}, and the model's shape is "
            f"{tuple(shape)}. Resize them, or pass uint8 from 0 to 255, which is resized for you."
        )
    return _converted(_to_pillow(image), shape[2], shape[:2], "white")


@contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    from PIL import Image

    with Path(path).open("rb") as file:
        try:
            with Image.open(file) as image:
                if image.width * image.height > MOST_PIXELS:
                    raise ValueError(f"it has over {MOST_PIXELS:,} pixels, so scale it down")
                yield image
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise ValueError(f"Cannot read {path} as an image: {error}") from None


def _converted(
    image: Any, channels: int, size: Sequence[int] | None, background: str
) -> np.ndarray:
    from PIL import Image, ImageOps

    require_choice("channels", channels, _MODES)
    if image.has_transparency_data and channels != 4:
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, background), image.convert("RGBA")
        )
    image = image.convert(_MODES[channels])
    if size:
        image = ImageOps.fit(image, (size[1], size[0]), Image.Resampling.LANCZOS)
    return np.atleast_3d(np.array(image))


def _to_pillow(pixels: np.ndarray) -> Any:
    from PIL import Image

    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def write(path: PathLike, image: Any) -> None:
    """Write one uint8 image, in the format that the suffix names."""
    pixels = np.atleast_3d(to_numpy(image))
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[-1] not in _MODES:
        raise ValueError(
            f"The image is {pixels.dtype} of shape {pixels.shape}. Expected uint8 of shape "
            "(height, width, 1, 3 or 4). Lay out a batch with `plots.grid`."
        )
    require_format(path)
    with atomic(path) as scratch:
        _to_pillow(pixels).save(scratch)


def require_format(path: PathLike) -> None:
    from PIL import Image

    if Image.registered_extensions().get(Path(path).suffix.lower()) not in Image.SAVE:
        raise ValueError(f"{path} names no image format. End it in .png, .jpg or .webp.")
