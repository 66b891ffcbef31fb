"""Reading and writing image files. The libraries load late: arrays need none of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kerasgen.backend import to_numpy
from kerasgen.files import TIFF_SUFFIXES, PathLike, atomic, require_picture_name

MOST_PIXELS = 80_000_000
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_OPAQUE_SUFFIXES = (".jpg", ".jpeg", ".jfif")
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_TWELVE_BITS = 4095


class Header(NamedTuple):
    """What a file says of itself, before it is decoded."""

    shape: tuple[int, int, int]  # Upright, without transparency.
    dtype: str  # Of `read_values`: "uint8", "uint16" or "float32".
    is_ordinary: bool = True  # Pillow reads it without loss.
    has_alpha: bool = False
    orientation: int = 1  # As in EXIF.


def read(
    path: PathLike, channels: int = 3, size: Sequence[int] | None = None, background: str = "white"
) -> np.ndarray:
    """Read an image upright, as uint8 `(height, width, channels)`.

    16-bit values are scaled to 8 bits. Others that 8 bits would flatten need `read_values`.

    Args:
        path: The file.
        channels: 1, 3 or 4, or the file's own number.
        size: Scale it to cover `(height, width)`, and keep the centre.
        background: The colour that shows through transparency, with fewer than 4 channels.
    """
    if header_of(path).dtype == "uint8":
        return read_values(path, channels, size, background)
    values = read_values(path, channels, None, background)
    low, high = values.min(), values.max()
    white = 65535 if values.dtype == np.uint16 else 1 if high <= 1 else 255
    if low < 0 or high > white or (white == 65535 and 0 < high <= _TWELVE_BITS):
        raise ValueError(
            f"{path} holds values from {low:g} to {high:g}, which 8 bits would flatten. Keep such "
            "files apart from 8-bit ones. `images.read_values` reads them in their own units."
        )
    pixels = np.round(values * (255 / white)).astype(np.uint8)
    return conform(pixels, (*size, channels)) if size else pixels


def read_values(
    path: PathLike, channels: int = 3, size: Sequence[int] | None = None, background: str = "white"
) -> np.ndarray:
    """Like `read`, in the file's own units: as uint8, as uint16, or else as float32."""
    from PIL import Image, ImageOps

    header = header_of(path)
    with _named_errors(path):
        if not header.is_ordinary:
            return _converted_values(_decoded_values(path, header), channels, size, background)
        with Image.open(path) as image:
            if size:
                image.draft(None, (4 * max(size),) * 2)  # A large JPEG decodes faster when small.
            return _converted(ImageOps.exif_transpose(image), channels, size, background)


def is_transparent(path: PathLike) -> bool:
    """Whether anything shows through a picture that has an alpha channel."""
    opacity = read_values(path, 4)[..., 3]
    return bool(opacity.min() < _white(opacity))


def white_where_clear(picture: np.ndarray) -> np.ndarray:
    """The colour of a nearly transparent RGBA pixel is arbitrary, and not worth learning."""
    colours, opacity = picture[..., :3], picture[..., 3:]
    seen = np.minimum(opacity * np.float32(4 / 255), 1)
    return np.dstack([np.round(255 - (255 - colours) * seen).astype(np.uint8), opacity])


def shape_of(path: PathLike) -> tuple[int, int, int]:
    """An image's upright height, width and channels without transparency, from its header."""
    return header_of(path).shape


def header_of(path: PathLike) -> Header:
    with Path(path).open("rb") as file, _named_errors(path):
        is_tiff = file.read(2) in (b"II", b"MM")
        file.seek(0)
        header = _tiff_header(file) if is_tiff else _pillow_header(file)
        height, width, channels = header.shape
        if height * width * max(channels / 4, 1) > MOST_PIXELS:
            raise ValueError(f"it has over {MOST_PIXELS:,} pixels, so scale it down")
    is_sideways = header.orientation in (5, 6, 7, 8)
    return header._replace(shape=(width, height, channels)) if is_sideways else header


def _pillow_header(file: Any) -> Header:
    from PIL import ExifTags, Image

    with Image.open(file) as image:
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        # Pillow keeps only the upper byte of a 16-bit colour PNG. Its tiles tell what was stored.
        stored = str(image.tile[0][3]) if image.format == "PNG" else image.mode
        is_deep = ";16" in stored or stored == "I"
        is_grey = Image.getmodebase(image.mode) == "L" or stored.startswith("LA")
        if image.mode == "P" and image.palette:
            is_grey = all(len(set(colour[:3])) == 1 for colour in image.palette.colors)
        shape = (image.height, image.width, 1 if is_grey else 3)
        dtype = "uint16" if is_deep else "uint8"
        has_alpha = "A" in stored if is_deep else image.has_transparency_data
        return Header(shape, dtype, not is_deep, has_alpha, orientation)


def _tiff_header(file: Any) -> Header:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        sizes = dict(zip(series.axes, series.shape, strict=True))
        has_alpha = bool({1, 2} & set(page.extrasamples[-1:])) and page.samplesperpixel in (2, 4)
        channels = sizes.get("S", sizes.get("C", 1)) - has_alpha
        is_eight_bit = page.bitspersample <= 8 and page.sampleformat == 1
        is_colour_model = page.photometric > tifffile.PHOTOMETRIC.RGB  # Palette, CMYK and so on.
        is_plain = channels == (3 if page.photometric == tifffile.PHOTOMETRIC.RGB else 1)
        is_ordinary = is_eight_bit and (is_colour_model or (is_plain and "C" not in sizes))
        if series.size != page.imagelength * page.imagewidth * (channels + has_alpha):
            raise ValueError(
                f"it is a stack of shape {series.shape}. Save one picture per file, and several "
                'channels with `tifffile.imwrite(..., planarconfig="contig")`'
            )
        if is_colour_model and not is_ordinary:
            raise ValueError("beyond 8 bits, it must be grey or RGB. Convert it")
        return Header(
            (page.imagelength, page.imagewidth, 3 if is_colour_model else channels),
            "uint8" if is_eight_bit else "uint16" if page.dtype == np.uint16 else "float32",
            is_ordinary,
            has_alpha,
            int(page.tags.valueof("Orientation", 1)),
        )


def _decoded_values(path: PathLike, header: Header) -> tuple[np.ndarray, np.ndarray | None]:
    """The upright colours of a file that is not ordinary, and their opacity from 0 to 1."""
    import imagecodecs
    import tifffile

    if Path(path).suffix.lower() in TIFF_SUFFIXES:
        with tifffile.TiffFile(path) as tiff:
            axes = tiff.series[0].axes
            values = np.moveaxis(tiff.asarray(), (axes.index("Y"), axes.index("X")), (0, 1))
    else:
        values = imagecodecs.imread(Path(path).read_bytes())
    values = values.reshape(*values.shape[:2], -1).astype(header.dtype)
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinite values. Replace them, or remove the file")
    values = values.swapaxes(0, 1) if header.orientation in (5, 6, 7, 8) else values
    values = values[::-1] if header.orientation in (3, 4, 7, 8) else values
    values = values[:, ::-1] if header.orientation in (2, 3, 6, 7) else values
    colours = values[..., : header.shape[2]]
    return colours, values[..., -1:] / _white(values) if header.has_alpha else None


def conform(image: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """An image in another `(height, width, channels)`, as `read_values` would give it."""
    image = np.atleast_3d(image)
    if image.shape == tuple(shape):
        return image
    if image.dtype == np.uint8 and image.shape[2] in _MODES:
        return _converted(_to_pillow(image), shape[2], shape[:2], "white")
    image = image if image.dtype in (np.uint8, np.uint16) else image.astype(np.float32)
    return _converted_values((image, None), shape[2], shape[:2], "white")


@contextmanager
def _named_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # Three decoders, each with errors of its own for a damaged file.
        raise ValueError(f"Cannot read {path} as an image: {error}") from None


def _converted(
    image: Any, channels: int, size: Sequence[int] | None, background: str
) -> np.ndarray:
    from PIL import Image, ImageOps

    if channels not in _MODES:
        raise ValueError(f"an ordinary picture gives 1, 3 or 4 channels, not {channels}")
    if image.has_transparency_data and channels != 4:
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, background), image.convert("RGBA")
        )
    image = image.convert(_MODES[channels])
    if size:
        image = ImageOps.fit(image, (size[1], size[0]), Image.Resampling.LANCZOS)
    return np.atleast_3d(np.array(image))


def _converted_values(
    image: tuple[np.ndarray, np.ndarray | None],
    channels: int,
    size: Sequence[int] | None,
    background: str,
) -> np.ndarray:
    """`_converted` for colours and an opacity that Pillow has no mode for."""
    from PIL import Image, ImageColor, ImageOps

    (colours, opacity), white = image, _white(image[0])
    values, own = colours.astype(np.float32), colours.shape[2]
    if own != channels and (own not in (1, 3) or channels not in _MODES):
        raise ValueError(f"a picture of {own} channels cannot be given {channels}")
    if own != channels:
        values = (
            values @ _LUMA if channels == 1 else np.broadcast_to(values, (*values.shape[:2], 3))
        )
    if values.shape[2] < channels:
        values = np.dstack([values, np.ones_like(values[..., :1]) * white])
        values[..., 3:] *= 1 if opacity is None else opacity
    elif opacity is not None:
        behind = np.mean(ImageColor.getrgb(background)[:3]) / 255 * white
        values = (values * opacity + behind * (1 - opacity)).astype(np.float32)
    if size and tuple(size) != values.shape[:2]:
        planes = (Image.fromarray(plane.copy()) for plane in np.moveaxis(values, 2, 0))
        fitted: Any = [
            ImageOps.fit(x, (size[1], size[0]), Image.Resampling.LANCZOS) for x in planes
        ]
        values = np.dstack(fitted).clip(values.min((0, 1)), values.max((0, 1)))  # Lanczos rings.
    return (values if colours.dtype.kind == "f" else np.round(values)).astype(colours.dtype)


def _white(values: np.ndarray) -> float:
    return 1.0 if values.dtype.kind == "f" else np.iinfo(values.dtype).max


def _to_pillow(pixels: np.ndarray) -> Any:
    from PIL import Image

    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def is_picture(dtype: Any, channels: int) -> bool:
    """Whether any image format holds such values, and not only TIFF and `.npy`."""
    return np.dtype(dtype) == np.uint8 and channels in _MODES


def write(path: PathLike, image: Any) -> None:
    """Write one image, in the format that the suffix names.

    Only TIFF and `.npy` take other values than uint8, or other channels than 1, 3 or 4. For a
    JPEG, transparency is laid on white.
    """
    pixels = np.atleast_3d(to_numpy(image))
    if pixels.ndim != 3:
        raise ValueError(
            f"The image has shape {pixels.shape}. Expected (height, width, channels). Lay out a "
            "batch with `plots.grid`."
        )
    require_format(path, pixels.dtype, pixels.shape[2])
    with atomic(path) as scratch, scratch.open("wb") as file:
        if scratch.suffix.lower() == ".npy":
            np.save(file, pixels)
        elif is_picture(pixels.dtype, pixels.shape[2]):
            is_flat = scratch.suffix.lower() in _OPAQUE_SUFFIXES and pixels.shape[2] == 4
            _to_pillow(conform(pixels, (*pixels.shape[:2], 3)) if is_flat else pixels).save(file)
        else:
            import tifffile

            kind = "rgb" if pixels.shape[2] == 3 else "minisblack"
            layout = None if pixels.shape[2] == 1 else "contig"
            planes = pixels if layout else pixels[..., 0]
            tifffile.imwrite(file, planes, photometric=kind, planarconfig=layout)


def require_format(path: PathLike, dtype: Any = np.uint8, channels: int = 3) -> None:
    """Refuse a name whose format cannot hold such values."""
    if Path(path).suffix.lower() in (*TIFF_SUFFIXES, ".npy"):
        return
    if not is_picture(dtype, channels):
        raise ValueError(
            f"{path} cannot hold {np.dtype(dtype)} values in {channels} channels. End it in .tiff "
            "or .npy."
        )
    require_picture_name(path)
