import pytest

import bridge
from tests.conformance.facades.models import write_models


@pytest.fixture(scope="session")
def samples_path(tmp_path_factory):
    return write_models(tmp_path_factory.mktemp("samples")) / "samples.pt"


@pytest.fixture
def samples(samples_path):
    return bridge.load(samples_path)
