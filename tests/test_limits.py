"""Absurd counts, sizes and presets are refused before they take time or memory."""

import json

import pytest
import tiny

from kerasgen import images, zoo

pytestmark = pytest.mark.once
REFUSALS = """
import json, resource, sys, time
from click.testing import CliRunner
from kerasgen_cli.main import main
import kerasgen, psutil
kerasgen.zoo.load("pixelcnn_mnist")
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29,) * 2)
for command in json.loads(sys.argv[1]):
    start = time.process_time()
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    print(json.dumps([result.exit_code, result.output, time.process_time() - start]))
"""


def test_each_limit_is_refused_at_once_under_a_memory_cap(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images.write("photos/a.png", tiny.IMAGES[0])
    images.write("digit.png", tiny.IMAGES[0].repeat(6, 0).repeat(6, 1)[:28, :28])
    cases = {
        "sample pixelcnn_mnist -n 1000000000 -o a.png": "at most 1,000,000",
        "sample diffwave_digits -n 900000 --label 1 -o a.wav": "at most 349,525",
        "inpaint pixelcnn_mnist digit.png digit.png -n 1000000000 -o a.png": "at most",
        "train ddpm photos --size 100000 -o run": "at most (4096, 4096, 512)",
        "train ddpm photos --batch-size 1000000000 -o run": "from 1 to 65536",
        "train ddpm photos --set timesteps=10000000000 -o run": "from 1 to 262144",
        "train vqvae photos --set width=1000000 -o run": "from 1 to 4096",
    }
    changes = [
        ("pixelcnn", {"num_layers": 10**9}, "from 1 to 256"),
        ("pixelcnn", {"width": 4096, "num_layers": 100}, "The weights lack"),
        ("ddpm", {"widths": [4096]}, "in the weights, but"),
        ("ddpm", {"num_classes": 10**9}, "from 1 to 262144"),
        ("diffwave_fast", {"mel_recipe": {"fft_size": 2**30}}, "at most 16,384"),
    ]
    for i, (name, change, message) in enumerate(changes):
        zoo.save(tiny.CASES[name](), folder := tmp_path / str(i), sample=False)
        manifest = json.loads((folder / "preset.json").read_text())
        manifest["config"] |= change
        (folder / "preset.json").write_text(json.dumps(manifest))
        cases[f"sample {i} -o a.png"] = message
    lines = tiny.run_python(REFUSALS, json.dumps([case.split() for case in cases])).splitlines()
    for (case, message), line in zip(cases.items(), lines, strict=True):
        code, output, processor_seconds = json.loads(line)
        assert code == 1 and message in output and processor_seconds < 2, (case, line)
