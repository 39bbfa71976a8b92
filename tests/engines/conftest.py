from contextlib import closing

import pytest


@pytest.fixture
def studio():
    from tests.engines.studio import Studio

    with closing(Studio()) as opened:
        yield opened
