"""Presets on the Hugging Face hub."""

import shutil
from pathlib import Path

from kerasgen.catalogue import preset_in
from kerasgen.files import PathLike, scratch_folder
from kerasgen.models.base import GenerativeModel
from kerasgen.zoo import card, downloads, store

_SCHEME = "hf://"
PRESET_FILES = [store.MANIFEST, store.WEIGHTS, store.CARD, card.PICTURE, card.SOUND]


def fetch(address: str, revision: str | None, files: list[str]) -> Path:
    repository, _, pinned = address.partition("@")
    if pinned and revision not in (None, pinned):
        raise ValueError(f"{address} already names a revision. Drop it, or `revision`.")
    return downloads.hub_files(repository, files, pinned or revision)


def publish(model: GenerativeModel | PathLike, repository: str, *, private: bool = True) -> str:
    """Upload a preset in one commit, and return the "hf://" address of that commit.

    Only the preset's own files go up: no checkpoint, logs or previews of training data.

    Args:
        model: A model, or a folder that `save` or `train` wrote.
        repository: "owner/name". It is made if need be, with the token of `hf auth login`.
        private: Whether a new repository is private. An existing one stays as it is, and if it
            is public, the upload needs `private=False`.
    """
    import huggingface_hub

    with scratch_folder() as scratch:
        if isinstance(model, GenerativeModel):
            store.save(model, folder := Path(scratch, "preset"))
        elif Path(model, store.RUN_CHECKPOINT).exists():
            _save_latest(Path(model), folder := Path(scratch, "preset"))
        else:  # Never publish what would not load.
            store.load(folder := preset_in(Path(model)), GenerativeModel, {})
        api, name = huggingface_hub.HfApi(), repository.removeprefix(_SCHEME)
        name = api.create_repo(name, private=private, exist_ok=True).repo_id
        if private and not api.model_info(name).private:
            raise ValueError(
                f"{name} already exists and is public, so nothing was uploaded. Make it private, "
                "choose another name, or pass `private=False`."
            )
        commit = api.upload_folder(
            repo_id=name,
            folder_path=folder,
            allow_patterns=PRESET_FILES,
            commit_message="Upload a kerasgen preset",
        )
    return f"{_SCHEME}{name}@{commit.oid}"


def _save_latest(run: Path, folder: Path) -> None:
    """The weights that `load(run)` gives, with the run's card. Its preset may be older."""
    store.read_run(run)
    store.save(store.load_keras_file(run / store.RUN_CHECKPOINT, compile=False), folder)
    if (edited := preset_in(run) / store.CARD).exists():
        shutil.copy(edited, folder)
