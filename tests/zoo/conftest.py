import mock_hub
import pytest


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with mock_hub.serving(monkeypatch, tmp_path / "cache") as server:
        yield server
