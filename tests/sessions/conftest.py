import pytest

from onnxkiln import api


@pytest.fixture(scope="module", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setattr("onnxkiln.library_cache.cache_folder", lambda: folder)
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty one."""
    monkeypatch.setattr("onnxkiln.library_cache.cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    calls, compile = [], api.compile
    monkeypatch.setattr(api, "compile", lambda *a, **k: calls.append(k) or compile(*a, **k))
    return calls
