"""The folder of a training run."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kerasgen import images, plots, zoo
from kerasgen.backend import replicas
from kerasgen.files import SCRATCH_PREFIX, atomic
from kerasgen.models.base import GenerativeModel
from kerasgen.zoo.store import CARD, RUN_CHECKPOINT, RUN_FORMAT, RUN_RECORD, preset_in, read_run

_LOCK = ".lock"


class RunFolder:
    """Keeps the record of a run beside its checkpoint. Only the first process writes.

    The checkpoint alone decides where training carries on. The record says what is being trained,
    and holds the clock and the losses of each stage.
    """

    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        self.path, self.checkpoint = path, path / RUN_CHECKPOINT
        self.writes = replicas.process()[0] == 0
        identity = json.loads(json.dumps(identity, default=repr))
        self.record: dict[str, Any] = {"format": RUN_FORMAT, "identity": identity, "stages": {}}
        if not (path / RUN_RECORD).exists():
            if path.exists() and (not path.is_dir() or any(map(_is_content, path.iterdir()))):
                raise FileExistsError(f"{path} already exists and is no run. Choose another name.")
            return
        stored = read_run(path)
        if not self.checkpoint.exists():
            if preset_in(path).exists():
                raise FileExistsError(
                    f"{path} holds a finished run without its checkpoint. Choose another folder. "
                    "`--from` starts from its weights."
                )
            return
        if others := [
            key for key, value in identity.items() if stored["identity"].get(key) != value
        ]:
            raise FileExistsError(
                f"{path} holds a run with other {' and '.join(others)}. Repeat its command to "
                "resume it, or choose another folder. `--from` starts from its weights."
            )
        self.record = stored

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, and clear away what a crash left half written."""
        import filelock

        if not self.writes:
            yield
            return
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(f"Another process is training in {self.path}.") from None
        with lock:
            for scratch in list(self.path.rglob(f"{SCRATCH_PREFIX}*")):
                shutil.rmtree(scratch, ignore_errors=True)
            self.write_record()
            yield

    def stage(self, name: str) -> dict[str, Any]:
        """A stage's `seconds`, and its `losses` as rows of step, training and validation loss."""
        return self.record["stages"].setdefault(name, {"seconds": 0.0, "losses": []})

    def write_record(self) -> None:
        with atomic(self.path / RUN_RECORD) as scratch:
            scratch.write_text(json.dumps(self.record) + "\n")

    def write_plot(self) -> None:
        curves = {name: s["losses"] for name, s in self.record["stages"].items() if s["losses"]}
        if self.writes and curves:
            images.write(self.path / "loss.png", plots.losses(curves))

    def write_preset(self, model: GenerativeModel) -> None:
        """A card that is there already may have been edited, and stays."""
        if not self.writes:
            return
        preset = preset_in(self.path)
        with tempfile.TemporaryDirectory(dir=self.path, prefix=SCRATCH_PREFIX) as scratch:
            zoo.save(model, fresh := Path(scratch, "preset"), sample=replicas.count() == 1)
            preset.mkdir(exist_ok=True)
            for file in fresh.iterdir():
                if not (file.name == CARD and (preset / CARD).exists()):
                    file.replace(preset / file.name)


def _is_content(path: Path) -> bool:
    return path.name not in (_LOCK, ".DS_Store") and not path.name.startswith(SCRATCH_PREFIX)
