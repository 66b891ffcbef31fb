"""Progress bars, shown on a terminal only."""

import threading
from collections.abc import Iterable, Iterator

import rich.console
import rich.progress

_showing = threading.Lock()


def track[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield `items` under a passing bar. Of nested loops, the outermost real one gets it."""
    console = rich.console.Console(stderr=True)
    if total < 2 or not console.is_terminal or not _showing.acquire(blocking=False):
        yield from items
        return
    try:
        yield from rich.progress.track(items, description, total, console=console, transient=True)
    finally:
        _showing.release()
