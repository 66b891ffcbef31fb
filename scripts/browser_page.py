"""Builds the manual, and uses its browser page in headless Chromium."""

import contextlib
import functools
import http.server
import io
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

ROOT = Path(__file__).resolve().parent.parent
PATIENCE = 300_000  # In milliseconds. Tests share the processor.


def build_site(folder: Path) -> Path:
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    return folder


@contextlib.contextmanager
def opened(site: Path) -> Iterator[Page]:
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as server, sync_playwright() as p:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page, errors = p.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.set_default_timeout(PATIENCE)
        page.goto(f"http://127.0.0.1:{server.server_port}/browser.html")
        assert not errors, errors
        page.locator("#emoji option").first.wait_for(state="attached")
        yield page
        server.shutdown()
        assert not errors, errors


def given(page: Page, name: str, content: bytes | np.ndarray) -> str:
    """What the page says once it has finished with a file."""
    if isinstance(content, np.ndarray):
        np.save(stored := io.BytesIO(), content)
        content = stored.getvalue()
    page.set_input_files("#vocoder input", {"name": name, "mimeType": "", "buffer": content})
    page.wait_for_function(
        "name => document.querySelector('#vocoder [role=status]').innerText.startsWith(name)",
        arg=f"{name}: ",
    )
    return page.inner_text("#vocoder [role=status]")
