import shutil

import pytest

from roots import bootstrap


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    made = bootstrap(tmp_path_factory.mktemp("debian") / "root")
    yield made
    shutil.rmtree(made.folder)
