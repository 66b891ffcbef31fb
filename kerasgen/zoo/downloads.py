"""Fetches files once, into a cache. A download that fails leaves nothing behind."""

import http.client
import shutil
import urllib.request
from collections.abc import Callable
from pathlib import Path

from kerasgen.files import atomic, cache_folder

_PATIENCE = 60  # Seconds.
_OFFLINE = "Go online and unset HF_HUB_OFFLINE; after one download it works offline."


def hub_files(repository: str, patterns: list[str], revision: str | None = None) -> Path:
    """The folder in the Hugging Face cache that holds these files of a repository."""
    import huggingface_hub
    from huggingface_hub import errors

    name = repository.removeprefix("hf://")
    try:
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=patterns)
        )
    except errors.HFValidationError:
        raise ValueError(
            f"{repository!r} is neither a folder nor an 'owner/name' repository."
        ) from None
    except errors.LocalEntryNotFoundError as error:
        raise ConnectionError(
            f"{name} is not in the Hugging Face cache and cannot be downloaded. {_OFFLINE}"
        ) from error
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        raise ValueError(
            f"The hub has no {name}{f' at {revision}' if revision else ''} that you may read. "
            "Check the name, and run `hf auth login` if it is private."
        ) from error


def pinned_file(url: str, digest: Callable[[Path], str], expected: str) -> Path:
    """The file at `url`, whose `digest` must be the `expected` one."""
    from huggingface_hub import constants

    path = cache_folder() / "downloads" / expected
    if path.exists() and digest(path) == expected:
        return path
    if constants.HF_HUB_OFFLINE:
        raise ConnectionError(f"{url} has not been downloaded yet. {_OFFLINE}")
    with atomic(path) as scratch:
        try:
            with (
                urllib.request.urlopen(url, timeout=_PATIENCE) as reply,
                scratch.open("wb") as file,
            ):
                shutil.copyfileobj(reply, file)
        except (OSError, http.client.HTTPException) as error:
            raise ConnectionError(
                f"Cannot download {url}: {error}. Open a copy with `zoo.import_diffwave`."
            ) from error
        if digest(scratch) != expected:
            raise ValueError(f"{url} does not match its hash, so it is truncated or altered.")
    return path
