"""Fetches files once, into a cache. A download that fails leaves nothing behind."""

from collections.abc import Callable
from pathlib import Path

from kerasgen.files import atomic, cache_folder, explained_cache_errors

_PATIENCE = 60  # Seconds.
_OFFLINE = "Go online and unset HF_HUB_OFFLINE; after one download it works offline."
_ADVICE_BY_STATUS = {
    401: "Run `hf auth login`.",
    403: "Access is refused: accept the repository's terms, or check your token and any proxy.",
    429: "There were too many requests: wait some minutes, or run `hf auth login`.",
}


def hub_files(repository: str, patterns: list[str], revision: str | None = None) -> Path:
    """The folder in the Hugging Face cache that holds these files of a repository."""
    from huggingface_hub import errors, snapshot_download

    name = repository.removeprefix("hf://")
    with explained_cache_errors("HF_HOME"):
        try:
            return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
        except errors.HFValidationError:
            raise ValueError(f"{repository!r} is neither a folder nor an 'owner/name'.") from None
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
            raise ValueError(
                f"The hub has no {name}{f' at {revision}' if revision else ''} that you may read. "
                "Check the name, and run `hf auth login` if it is private or gated."
            ) from error
        except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
            raise ConnectionError(
                f"{name} is not in the Hugging Face cache and cannot be downloaded. {_why(error)}"
            ) from error


def _why(error: BaseException | None) -> str:
    while error and getattr(error, "response", None) is None:
        error = error.__cause__
    if error is None:
        return _OFFLINE
    status = error.response.status_code  # type: ignore[attr-defined]
    return f"The hub answered {status}. {_ADVICE_BY_STATUS.get(status, 'Try again later.')}"


def pinned_file(url: str, digest: Callable[[Path], str], expected: str) -> Path:
    """The file at `url`, whose `digest` must be the `expected` one."""
    import pooch
    import requests
    from huggingface_hub import constants

    path = cache_folder() / "downloads" / expected
    if path.exists() and digest(path) == expected:
        return path
    if constants.HF_HUB_OFFLINE:
        raise ConnectionError(f"{url} has not been downloaded yet. {_OFFLINE}")
    with explained_cache_errors(), atomic(path) as scratch:
        try:
            pooch.HTTPDownloader(timeout=_PATIENCE, chunk_size=2**16)(url, str(scratch), None)
        except requests.RequestException as error:
            raise ConnectionError(f"Cannot download {url}: {error}.") from error
        if digest(scratch) != expected:
            raise ValueError(f"{url} does not match its hash, so it is truncated or altered.")
    return path
