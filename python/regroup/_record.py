"""Bytes of any length in an actor's buffers."""

import struct
from enum import IntEnum

from ._core import SeenBuffer, Site
from ._replies import Error

# The names of an actor's buffers with the role RECORD, and of no others, begin with this.
STATE_RECORD = ".state"


class Role(IntEnum):
    """Which calls may write a buffer, as C++'s `actor_role`."""

    RECORD = 0
    STATE = 1
    WEIGHTS = 2


class Refused(Exception):
    """The world has refused an actor something, with a code that its caller gets too."""

    def __init__(self, error: Error) -> None:
        super().__init__(error.cause)
        self.code = error.code


def make_buffer(site: Site, name: str, type: str, count: int, role: Role) -> SeenBuffer:
    made = site.make(name, type, count, int(role))
    if isinstance(made, Error):
        raise Refused(made)
    return made


class Record:
    """Owns a buffer with a head, which says whether the bytes follow it or lie in a larger one.

    The head also has a stamp that is new with each write. A worker that finds the stamp of its own
    last write knows that this has not been rolled back.
    """

    _HEAD = struct.Struct("<16sQQ")
    _FIRST_BYTES = 16 << 10

    def __init__(self, site: Site, name: str, role: Role) -> None:
        self._site = site
        self._name = name
        self._role = role
        self._head = make_buffer(site, name, "u8", self._FIRST_BYTES, role)

    def stamp(self) -> bytes:
        return self._site.read(self._head.address, 16)

    def read(self) -> bytes:
        _, level, size = self._HEAD.unpack(self._site.read(self._head.address, self._HEAD.size))
        return self._site.read(self._address(level), size)

    def write(self, stamp: bytes, data: bytes) -> None:
        level = (len(data) + self._HEAD.size - 1).bit_length() - self._FIRST_BYTES.bit_length() + 1
        head = self._HEAD.pack(stamp, max(level, 0), len(data))
        if level > 0:
            self._site.write(self._address(level), data)
        self._site.write(self._head.address, head if level > 0 else head + data)

    def _address(self, level: int) -> int:
        if level == 0:
            return self._head.address + self._HEAD.size
        name, size = f"{self._name}{level}", self._FIRST_BYTES << level
        return make_buffer(self._site, name, "u8", size, self._role).address
