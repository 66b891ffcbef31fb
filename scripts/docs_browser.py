"""A MkDocs hook that builds what docs/browser.md runs: the exports, and its npm packages."""

import functools
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
LIBRARIES = {
    "ort.wasm.min.mjs": "onnxruntime-web/dist/ort.wasm.min.mjs",
    "ort-wasm-simd-threaded.mjs": "onnxruntime-web/dist/ort-wasm-simd-threaded.mjs",
    "ort-wasm-simd-threaded.wasm": "onnxruntime-web/dist/ort-wasm-simd-threaded.wasm",
    "npyjs.js": "npyjs/dist/index.js",
    "wavefile.js": "wavefile/dist/wavefile.js",
}
EXPORTS = {"vocoder.onnx": "diffwave_ljspeech", "emoji.onnx": "ddpm_emoji"}
SERVED = ("vocoder_mel.onnx", "vocoder_stream.onnx", "emoji.onnx", "facts.json")


def _config_of(preset: str) -> dict:
    return json.loads((ROOT / "zoo" / preset / "preset.json").read_text())["config"]


@functools.cache
def _built() -> tempfile.TemporaryDirectory:
    """Once for each process, since `mkdocs serve` builds the site at every change."""
    kept = tempfile.TemporaryDirectory()
    folder = Path(kept.name)
    shutil.copy(ROOT / "docs/browser/package.json", folder)
    npm = [shutil.which("npm") or "npm", "install", "--silent", "--ignore-scripts"]
    subprocess.run(npm, cwd=folder, check=True)
    command = [sys.executable, "-c", "from kerasgen_cli.main import main; main()", "export"]
    for name, preset in EXPORTS.items():
        subprocess.run([*command, preset, folder / name], check=True)
    recipe = _config_of("diffwave_ljspeech")["mel_recipe"]
    facts = {"sampleRate": recipe["sample_rate"], "hop": recipe["hop"], "bands": recipe["bands"]}
    facts["categories"] = _config_of("ddpm_emoji")["class_names"]
    (folder / "facts.json").write_text(json.dumps(facts))
    return kept


def on_files(files, config):
    folder = Path(_built().name)
    sources = {name: folder / "node_modules" / path for name, path in LIBRARIES.items()}
    sources |= {name: folder / name for name in SERVED}
    sources["example.npy"] = ROOT / "zoo/diffwave_ljspeech/demo_mel.npy"
    for name, path in sources.items():
        files.append(File.generated(config, f"browser/built/{name}", abs_src_path=str(path)))
    return files
