"""The folder of a training run."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from kerasgen import images, plots
from kerasgen.backend import replicas
from kerasgen.catalogue import RUN_RECORD, preset_in
from kerasgen.files import SCRATCH_PREFIX, atomic, is_content
from kerasgen.models.base import GenerativeModel
from kerasgen.zoo import store
from kerasgen.zoo.store import RUN_CHECKPOINT, RUN_FORMAT, read_run


class RunFolder:
    """Keeps the record of a run beside its checkpoint. Only the first process writes.

    The checkpoint alone decides where training carries on. The record says what is being trained,
    and holds the clock and the losses of each stage.
    """

    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        self.path, self.checkpoint, self.identity = path, path / RUN_CHECKPOINT, identity
        self.writes = replicas.process()[0] == 0
        self.record = self._record_to_continue()  # Refuses before the data is decoded.

    def _record_to_continue(self) -> dict[str, Any]:
        path, identity = self.path, json.loads(json.dumps(self.identity, default=_described))
        record = {"format": RUN_FORMAT, "identity": identity, "stages": {}}
        if not (path / RUN_RECORD).exists():
            if path.exists() and (not path.is_dir() or any(map(is_content, path.iterdir()))):
                raise FileExistsError(f"{path} already exists and is no run. Choose another name.")
            return record
        stored = read_run(path)
        if not self.checkpoint.exists():
            if preset_in(path).exists():
                raise FileExistsError(
                    f"{path} holds a finished run without its checkpoint. Choose another folder. "
                    "`--from` starts from its weights."
                )
            return record
        # A run of format 1 has no digests, and takes on those of the command that resumes it.
        if others := [key for key, x in identity.items() if stored["identity"].get(key, x) != x]:
            raise FileExistsError(
                f"{path} holds a run with other {' and '.join(others)}. Repeat its command to "
                "resume it, or choose another folder. `--from` starts from its weights."
            )
        return {**record, "stages": stored["stages"]}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, and clear away what a crash left half written."""
        with self._lock() if self.writes else nullcontext():
            self.record = self._record_to_continue()  # Another run may have ended meanwhile.
            if self.writes:
                for scratch in list(self.path.rglob(f"{SCRATCH_PREFIX}*")):
                    shutil.rmtree(scratch, ignore_errors=True)
                self.write_record()
            yield

    def _lock(self) -> Any:
        import filelock

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            return filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(f"Another process is training in {self.path}.") from None

    def stage(self, name: str) -> dict[str, Any]:
        """A stage's `seconds`, and its `losses` as rows of step, training and validation loss."""
        return self.record["stages"].setdefault(name, {"seconds": 0.0, "losses": []})

    def write_record(self) -> None:
        with atomic(self.path / RUN_RECORD) as scratch:
            scratch.write_text(json.dumps(self.record) + "\n")

    def log(self, line: str) -> None:
        if self.writes:
            with (self.path / "log.txt").open("a", encoding="utf-8") as file:
                print(line, file=file)

    def write_plot(self) -> None:
        curves = {name: s["losses"] for name, s in self.record["stages"].items() if s["losses"]}
        if self.writes and curves:
            images.write(self.path / "loss.png", plots.losses(curves))

    def write_preset(self, model: GenerativeModel) -> None:
        if self.writes:
            store.update(model, preset_in(self.path), sample=replicas.count() == 1)


def form_of_run(path: Path) -> Any:
    """What a begun run decodes its data to. Today's device or release may choose otherwise."""
    if not ((path / RUN_RECORD).exists() and (path / RUN_CHECKPOINT).exists()):
        return None
    return read_run(path)["identity"].get("settings", [None])[0]


def _described(setting: Any) -> Any:
    """A setting in a form that is the same in the next process, unlike a layer's name."""
    if hasattr(setting, "weights"):
        return [type(setting).__name__, [list(weight.shape) for weight in setting.weights]]
    return getattr(setting, "__qualname__", None) or repr(setting)
