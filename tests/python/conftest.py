import os

import pytest

import forebay

# Every daemon and client of the tests would take them.
for variable in "FOREBAY_TOKEN", "FOREBAY_WORKER_TOKEN":
    os.environ.pop(variable, None)


@pytest.fixture
def client():
    with forebay.serve() as client:
        yield client
