from contextlib import ExitStack
from functools import cache

import pytest

from tests.durability.stage import Stage


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    with ExitStack() as stack:
        yield cache(
            lambda database: stack.enter_context(
                Stage(tmp_path_factory.mktemp(database), embedded=database == "sqlite")
            )
        )


@pytest.fixture
def stage(stages, database):
    stage = stages(database)
    yield stage
    print(stage.deployment.report())
    stage.clear()


@pytest.fixture
def world(stage):
    return stage.world
