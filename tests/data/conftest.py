import pytest
from table_checks import Converted

from dprox import convert
from dprox.data.tables.readers import base, libsvm
from dprox.errors import InputError


@pytest.fixture
def converted(tmp_path):
    """Converts text, bytes or paths; checks that a refusal is one line and leaves no store."""

    def run(source, target="y", name="data.csv", **options):
        store = tmp_path / f"{len(list(tmp_path.iterdir()))}.zarr"
        if isinstance(source, str | bytes):
            content, source = source, tmp_path / name
            source.write_bytes(content.encode() if isinstance(content, str) else content)
        try:
            return Converted(convert(source, store, target, **options))
        except InputError as error:
            assert "\n" not in str(error)
            assert not store.exists()
            raise

    return run


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", 1)
    monkeypatch.setattr(libsvm, "BATCH_CHARACTERS", 64)
