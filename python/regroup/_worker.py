"""What a worker's C++ side calls for actors."""

import gc
import importlib
import pickle
import sys
import traceback
from collections.abc import Callable

from ._core import Site
from ._instance import Instance, Operand, Stuck
from ._record import Refused
from ._replies import BEFORE_TRACEBACK

# The bytes of the result or of the error's cause, the error's code, and whether it is stuck.
Reply = tuple[bytes, str | None, bool]

_LONGEST_CAUSE = 4000
_LONGEST_TRACEBACK = 24_000


def _failure(problem: BaseException, otherwise: str) -> Reply:
    stuck = isinstance(problem, Stuck)
    problem = problem.__cause__ if stuck and problem.__cause__ else problem
    memory = isinstance(problem, MemoryError) or type(problem).__name__ == "OutOfMemoryError"
    code = (
        "out_of_memory" if memory else problem.code if isinstance(problem, Refused) else otherwise
    )
    cause = _printable(traceback.format_exception_only(problem))[:_LONGEST_CAUSE]
    lines = _printable(traceback.format_exception(problem))[-_LONGEST_TRACEBACK:]
    return cause + BEFORE_TRACEBACK.encode() + lines, code, stuck


def _printable(lines: list[str]) -> bytes:
    text = "".join(lines).strip().replace("\0", " ").replace(BEFORE_TRACEBACK, " ")
    return text.encode(errors="backslashreplace")


def _release_memory() -> None:
    """The world's backups and spares need the memory that PyTorch would keep for itself."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


class Host:
    """Owns the instances of actors in this worker."""

    def __init__(self, report_imports: Callable[[], None]) -> None:
        self._report_imports = report_imports
        self._instances: dict[int, Instance] = {}
        # The process's state is this actor's, and that of the others waits.
        self._last = 0
        self._parked: dict[int, list[object]] = {}

    def load(self, actor: int, site: Site, image: bytes) -> Reply:
        self._switch_to(actor)
        try:
            path, module, grace, recipe = pickle.loads(image)
            sys.path += [folder for folder in path if folder not in sys.path]
            importlib.invalidate_caches()
            instance: Instance = importlib.import_module(module).Instance(site, grace)
            with instance.entered():
                instance.load(*recipe)
        except BaseException as problem:
            return _failure(problem, "load_failed")
        self._instances[actor] = instance
        self._report_imports()
        return b"", None, False

    def call(self, actor: int, message: bytes, operands: list[Operand]) -> Reply:
        instance = self._instances[actor]
        self._switch_to(actor)
        try:
            with instance.entered():
                result = instance.call(message, operands)
        except BaseException as problem:
            reply = _failure(problem, "task_failed")
        else:
            self._report_imports()
            return result, None, False
        if reply[1] == "out_of_memory":  # Only now has the traceback let go of the call's tensors.
            _release_memory()
        return reply

    def unload(self, actor: int) -> None:
        self._instances.pop(actor, None)
        self._parked.pop(actor, None)
        _release_memory()

    def _switch_to(self, actor: int) -> None:
        if actor != self._last and self._last in self._instances:
            self._parked[self._last] = self._instances[self._last].process.save()
        if actor in self._parked:
            self._instances[actor].process.restore(self._parked.pop(actor))
        self._last = actor
