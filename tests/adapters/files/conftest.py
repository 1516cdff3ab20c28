import pytest

from adapters.errors import InputError
from adapters.files.options import ReadOptions
from adapters.files.reader import read_prices
from adapters.futures.contracts import load_instrument


@pytest.fixture
def read(tmp_path):
    """Read text or bytes, saved as a file, or else a path."""

    def read(content, instrument=None, **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / "prices.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        hours = load_instrument(instrument).hours if instrument else None
        return read_prices(path, ReadOptions(**options), hours, contracts_of=instrument)

    return read


@pytest.fixture
def refusal(read):
    def refusal(content, instrument=None, **options):
        with pytest.raises(InputError) as caught:
            read(content, instrument, **options)
        return str(caught.value)

    return refusal
