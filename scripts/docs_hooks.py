"""MkDocs hooks that bring the README, the changelog and the presets' cards into the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent


def on_files(files, config):
    shown = [path for path in ROOT.glob("zoo/*/*") if path.suffix in (".md", ".png", ".flac")]
    for path in (*shown, ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "LICENSE"):
        name = "index.md" if path == ROOT / "README.md" else path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def _code_of(match):
    return f"```python\n{(ROOT / 'docs' / match[1]).read_text()}```"


def on_page_markdown(markdown, **_):
    """Links are written for the repository. On the site, docs/ and the root are one folder."""
    markdown = re.sub(r"<!-- include (\S+) -->", _code_of, markdown)
    return re.sub(r'(?<=[("])(docs/|\.\./(?=zoo/))|(?<=\.\./)docs/', "", markdown)
