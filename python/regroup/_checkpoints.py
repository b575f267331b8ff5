"""What `save` and `load` take."""

from collections.abc import Mapping
from typing import NamedTuple

from ._replies import Fields


class Sliced(NamedTuple):
    """Each rank has a slice along `dimension`, or one of each of its equal `parts`."""

    dimension: int
    parts: int = 1


# For each pattern, a dimension to slice along, or None if each rank has all of the tensor.
Layouts = Mapping[str, int | Sliced | None]


def encode_layouts(layouts: Layouts | None) -> list[Fields]:
    return [
        {"pattern": pattern} | (how._asdict() if isinstance(how, Sliced) else {"dimension": how})
        for pattern, how in (layouts or {}).items()
    ]
