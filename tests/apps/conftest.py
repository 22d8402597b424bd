from collections.abc import Iterator

import pytest

from rig import Processes
from sites import Site, Wagtail, WordPress


@pytest.fixture(scope="session")
def wagtail(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Wagtail]:
    with Processes(tmp_path_factory.mktemp("wagtail")) as processes:
        yield Wagtail(processes)


@pytest.fixture(scope="session")
def wordpress(tmp_path_factory: pytest.TempPathFactory) -> Iterator[WordPress]:
    with Processes(tmp_path_factory.mktemp("wordpress")) as processes:
        yield WordPress(processes)


@pytest.fixture(params=["wagtail", "wordpress"])
def site(request: pytest.FixtureRequest) -> Site:
    chosen: Site = request.getfixturevalue(request.param)
    return chosen
