"""The fixture `faults`, which pytest finds by itself."""

from collections.abc import Iterator

import pytest

from .testing import Harness


@pytest.fixture
def faults() -> Iterator[Harness]:
    """A harness for `World(faults=faults)`. The test fails if one of its faults never lands."""
    with Harness() as harness:
        yield harness
