"""Pack the wheels and the data for a GPU machine that has JAX and PyTorch, but no network.

    python scripts/gpu_pack.py --data FOLDER [wheels emoji ljspeech voices cifar10] [--limit 64]

It writes runs/gpu/part_00, part_01 and so on, each of which fits in `--limit` MiB with the tree.
There, as root, join them in that order:

    cat runs/gpu/part_* | tar -xzi -C /
    pip install --no-index --no-deps --target /tmp/site /tmp/gpu/wheels/*.whl
    ln -s $PWD/zoo /tmp/site/kerasgen_presets
    export PYTHONPATH=$PWD:/tmp/site

The data is then in /tmp/gpu/data. Each set is an archive of its own, so the first parts unpack
before the last have arrived.
"""

import argparse
import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
from itertools import chain
from pathlib import Path

import emoji_data
import vocoder_data

ROOT = Path(__file__).resolve().parent.parent
PARTS, THERE = ROOT / "runs/gpu", Path("/tmp/gpu")
WHEELS = "keras namex optree soundfile cffi pycparser soxr G722 vocos diffusers importlib-metadata"
PLATFORMS = ("manylinux_2_28", "manylinux_2_27", "manylinux_2_17", "manylinux2014")
SPARE_BYTES = 2**20  # The tree may still grow.


def wheels(folder: Path) -> list[Path]:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    platforms = [f"--platform={name}_x86_64" for name in PLATFORMS]
    target = ["--only-binary=:all:", "--python-version=3.12", *platforms]
    subprocess.run([*command, *target, *WHEELS.split()], check=True)
    return list(folder.iterdir())


def archive(paths: list[Path], places: dict[Path, Path]) -> bytes:
    """A file under one of `places` moves there. Debian's files keep their own paths."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", dereference=True) as tar:
        for path in paths:
            moved = [b / path.relative_to(a) for a, b in places.items() if path.is_relative_to(a)]
            tar.add(path, (*moved, path)[0])
    return packed.getvalue()


def main() -> None:
    sets = {
        "wheels": lambda: wheels(downloads),
        "emoji": lambda: [emoji_data.UNICODE_LIST, *dict(emoji_data.labelled_paths(data))],
        "ljspeech": lambda: [data / "ljspeech/train", *vocoder_data.SONIC_PI.glob("*.flac")],
        "voices": lambda: [*vocoder_data.prompt_paths(), *chain(*vocoder_data.counts(data))],
        "cifar10": lambda: [*data.glob("cifar10/train*"), data / "cifar10/labels.npz"],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(sets))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--limit", type=float, default=64, help="MiB")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data, downloads = args.data, Path(folder)
        places = {data: THERE / "data", downloads: THERE / "wheels"}
        packed = b"".join(archive(sets[name](), places) for name in args.sets)
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    room = int(args.limit * 2**20) - SPARE_BYTES - sum((ROOT / x).stat().st_size for x in tracked)
    shutil.rmtree(PARTS, ignore_errors=True)
    PARTS.mkdir(parents=True)
    for number, start in enumerate(range(0, len(packed), room)):
        (PARTS / f"part_{number:02}").write_bytes(packed[start : start + room])


if __name__ == "__main__":
    main()
