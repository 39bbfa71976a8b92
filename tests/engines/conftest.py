from contextlib import closing

import pytest


@pytest.fixture
def studio():
    from tests.engines.studio import Studio

    with closing(Studio()) as opened:
        yield opened


@pytest.fixture(scope="session")
def opengl():
    from tests.engines.studio import PIPES, Studio

    if not ((pipe := PIPES.make_module_pipe("p3headlessgl")) and pipe.is_valid()):
        pytest.skip("there is no OpenGL without a display here")
    with closing(Studio(pipe)) as host:
        host.picture()
        yield host


@pytest.fixture
def card(opengl):
    """A studio with OpenGL."""
    from tests.engines.studio import Studio

    with closing(Studio(opengl.buffer.pipe, opengl)) as opened:
        yield opened
