"""Reads what `torch.save` wrote, without PyTorch and without running anything that a file names."""

import functools
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

SUFFIXES = (".pt", ".pth")
LARGEST_FILE = 2**30
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
    "Float": "<f4",
    "Double": "<f8",
    "Half": "<f2",
    "BFloat16": ml_dtypes.bfloat16.__name__,
    "Long": "<i8",
    "Int": "<i4",
    "Byte": "u1",
}
# Trainers keep NumPy values among their settings. Nothing here needs them.
_IGNORED = {"numpy.dtype", "numpy.ndarray", "_codecs.encode"} | {
    f"numpy.{core}.multiarray.{name}"
    for core in ("core", "_core")
    for name in ("scalar", "_reconstruct")
}


class _Storage(NamedTuple):
    key: str
    dtype: str


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Table(dict):
    """Stands in for an `OrderedDict`, which is pickled with attributes."""


class _Ignored:
    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


class _Unpickler(pickle.Unpickler):
    """Every name that a file asks for gives a stand-in of ours, or an error."""

    def __init__(self, file: IO[bytes], dtypes: dict[str, str]) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.removesuffix("Storage") in _STORAGES:
            return _STORAGES[name.removesuffix("Storage")]
        match f"{module}.{name}":
            case "collections.OrderedDict" | "diffwave.params.AttrDict":
                return lambda *items: _Table(*items)
            case "torch._utils._rebuild_tensor_v2":
                return lambda *fields: _Tensor(*fields[:4])
            case "torch._utils._rebuild_parameter":
                return lambda tensor, *_: tensor
            case known if known in _IGNORED:
                return type("Ignored", (_Ignored,), {})
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and only data is read")

    def persistent_load(self, reference: Any) -> _Storage:
        _, dtype, key, *_ = reference  # The rest names a device, which makes no difference here.
        if dtype not in _STORAGES.values():
            raise pickle.UnpicklingError(f"it has a tensor of the unknown type {dtype!r}")
        self.dtypes[key] = dtype
        return _Storage(key, dtype)


def read(path: Path) -> Any:
    """The saved object, in either of PyTorch's formats. Tensors in dicts become NumPy arrays."""
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"{path} is over 1 GiB, the limit for PyTorch's own format.")
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        try:
            return _with_arrays(*(_read_zip if is_zip else _read_legacy)(file))
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise ValueError(
                f"Cannot read {path} as a PyTorch checkpoint: {error}. Fetch it again, or save "
                "the bare `state_dict()` with `torch.save`."
            ) from None


def _read_zip(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    archive = zipfile.ZipFile(file)
    if sum(entry.file_size for entry in archive.infolist()) > LARGEST_FILE:
        raise ValueError("it unpacks to over 1 GiB")
    root = archive.namelist()[0].partition("/")[0]
    saved = _Unpickler(archive.open(f"{root}/data.pkl"), {}).load()
    return saved, functools.cache(lambda key: archive.read(f"{root}/data/{key}"))


def _read_legacy(file: IO[bytes]) -> tuple[Any, Callable[[str], bytes]]:
    dtypes: dict[str, str] = {}
    if _Unpickler(file, dtypes).load() != _LEGACY_MAGIC:
        raise ValueError("it lacks PyTorch's header")
    _version, _system, saved, keys = (_Unpickler(file, dtypes).load() for _ in range(4))
    contents = {}
    for key in keys:
        size = int.from_bytes(file.read(8), "little") * np.dtype(dtypes[key]).itemsize
        contents[key] = file.read(min(size, LARGEST_FILE))
        if len(contents[key]) != size:
            raise ValueError("it is cut short")
    return saved, contents.__getitem__


def _with_arrays(value: Any, content: Callable[[str], bytes], depth: int = 2) -> Any:
    """Replace the tensors of a state dict, or of a dict of them. NumPy checks their bounds."""
    if isinstance(value, dict) and depth:
        return {key: _with_arrays(item, content, depth - 1) for key, item in value.items()}
    if not isinstance(value, _Tensor) or not isinstance(value.storage, _Storage):
        return value
    dtype = np.dtype(value.storage.dtype)
    strides = [stride * dtype.itemsize for stride in value.strides]
    offset = value.offset * dtype.itemsize
    stored = content(value.storage.key)
    array = np.ndarray(value.shape, dtype, stored, offset, strides)
    if array.nbytes > LARGEST_FILE:  # Strides of zero can make a few bytes any size.
        raise ValueError("it unpacks to over 1 GiB")
    return array
