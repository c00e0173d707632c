import pytest

from support.engines import ready


@pytest.fixture
def setup(request):
    with ready(request.param):
        yield request.param
