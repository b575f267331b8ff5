import os

import pytest

import regroup

BACKEND = os.environ.get("REGROUP_TEST_BACKEND", "auto")


def make_world(ranks=1, **settings):
    defaults = {"backend": BACKEND, "share_gpus": True, "max_restarts": 10_000, "timeout": 60}
    return regroup.World(ranks, **defaults | settings)


@pytest.fixture(scope="session")
def new_world():
    return make_world


@pytest.fixture(scope="module")
def world():
    """Two ranks, shared by a file's tests."""
    with make_world(2) as made:
        yield made
