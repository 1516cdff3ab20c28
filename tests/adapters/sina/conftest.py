import threading

import pytest

from tests.venues.sina import FakeSina


@pytest.fixture(scope="module", autouse=True)
def server():
    """The fake site. It is also every request's proxy, so that none can leave this machine."""
    with FakeSina() as fake, pytest.MonkeyPatch.context() as environment:
        for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            for spelling in (name, name.upper()):
                environment.setenv(spelling, "127.0.0.1" if name == "no_proxy" else fake.url)
        threading.Thread(target=fake.serve_forever, args=(0.02,), daemon=True).start()
        yield fake
        fake.closing.set()
        fake.shutdown()
    assert fake.strays == []
