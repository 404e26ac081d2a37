import pytest

import forebay


@pytest.fixture
def client():
    with forebay.serve() as client:
        yield client
