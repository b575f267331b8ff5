"""What a call may have changed in kept objects, apart from the bytes in their buffers."""

import io
import pickle
from typing import Any

import torch

from .._pickling import Unpickler, variable_of
from . import _parallel
from ._anchors import CONTAINERS, AnchoredTensor, Elements, TensorState, contents_of, put_back
from ._blueprints import check_tensor, find_unpicklable
from ._graph import Graph, code_attributes, has_contents, is_plain, walk
from ._hooks import Hooks
from ._pickling import Pickler
from ._storage import Slot, Storage, view_of

LARGEST_SNAPSHOT = 256 << 20

Reduction = tuple[Any, tuple[Any, ...]]

# This has an unpickler put its next persistent object into its memo.
_MEMOIZE_NEXT = pickle.NONE + pickle.BINPERSID + pickle.MEMOIZE + pickle.POP


class _Pickler(Pickler):
    """Starts with the anchors in its memo, as if it had pickled them already."""

    def __init__(self, file: io.BytesIO, owner: "Snapshots", memo: dict[int, Any]) -> None:
        super().__init__(file)
        file.write(_MEMOIZE_NEXT * len(memo))
        self.memo = memo
        self._owner = owner

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor and not value.requires_grad:
            return self._owner.reduce_elements(value)
        if isinstance(value, torch.Tensor):
            return self._owner.reduce_tensor(value)
        if isinstance(value, Elements):
            return self._owner.reduce_elements(value.tensor)
        return super().reducer_override(value)


class _Unpickler(Unpickler):
    """Takes a function of `Snapshots` for the method of this one."""

    def __init__(self, data: bytes, owner: "Snapshots", anchors: list[Any]) -> None:
        super().__init__(data)
        self._owner = owner
        self._anchors = iter(anchors)

    def persistent_load(self, key: None) -> Any:
        return next(self._anchors)

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__:
            return getattr(self._owner, name.removeprefix("Snapshots."))
        return super().find_class(module, name)


class Snapshots:
    """Pickles the state of kept objects, and gives it back to those same objects.

    What exists when `__init__` returns is an anchor, which a snapshot names by its number. All else
    is pickled by value, but for tensors on the device, which are moved into a pool.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._on_gpu = storage.device.type == "cuda"
        # These are the tensors of the last snapshot and of this one, with their layout.
        self._last: dict[int, tuple[Any, object, Reduction]] = {}
        self._next: dict[int, tuple[Any, object, Reduction]] = {}
        self._outside: list[Any] = []
        self._storages: dict[Slot, Any] = {}

    def anchor(self, graph: Graph, paths: list[str]) -> None:
        parts = graph.parts()
        if missing := next((path for path in paths if path not in parts), None):
            raise RuntimeError(f"__init__ has made {missing} in the actor's first worker only")
        self._graph = graph
        anchors = [parts[path] for path in paths]
        fixed = set(map(id, graph.parts(with_kept=False).values()))
        changing = [each for each in anchors if id(each) not in fixed]
        self._objects = [
            (each, code_attributes(each))
            for each in changing
            if is_plain(each) or (isinstance(each, CONTAINERS) and hasattr(each, "__dict__"))
        ]
        self._tensors = [
            AnchoredTensor(each, self._storage)
            for each in changing
            if isinstance(each, torch.Tensor)
        ]
        self._others = [each for each in changing if has_contents(each)]
        self._fsdp = [each for each in changing if _parallel.is_fsdp(each)]
        self._hooks = Hooks(changing)
        self._anchors = [
            *anchors,
            *self._hooks.tables(),
            *(type(each) for each, _ in self._objects),
        ]
        self._memo: dict[int, tuple[int, Any]] = {}
        for number, each in enumerate(self._anchors):
            # Each number must be taken once.
            own = object() if id(each) in self._memo else each
            self._memo[id(own)] = number, own

    def take(self, extra: object) -> bytes:
        """Pickles `extra` too, which `restore` returns."""
        for module in self._fsdp:
            module.reshard()
        copies: list[tuple[torch.Tensor, torch.Tensor]] = []
        state = (
            [
                (type(each), {k: v for k, v in vars(each).items() if k not in code})
                for each, code in self._objects
            ],
            [each.save(copies) for each in self._tensors],
            [contents_of(each) for each in self._others],
            self._hooks.changes(),
            extra,
        )
        if copies:
            with torch.no_grad():
                torch._foreach_copy_(*zip(*copies, strict=True))
        data = self._pickle(state)
        if self._outside:
            self._storage.move_to_pools(self._outside)
            data = self._pickle(state)
        if len(data) > LARGEST_SNAPSHOT:
            raise ValueError(
                f"kept objects hold {len(data)} bytes outside the device's tensors, "
                f"and the limit is {LARGEST_SNAPSHOT}"
            )
        return data

    def restore(self, data: bytes) -> Any:
        self._last, self._outside = {}, []
        for module in self._fsdp:
            module.reshard()
        try:
            objects, tensors, others, hooks, extra = _Unpickler(data, self, self._anchors).load()
        finally:
            self._storages.clear()
        for (each, code), (kind, saved) in zip(self._objects, objects, strict=True):
            if type(each) is not kind:
                object.__setattr__(each, "__class__", kind)
            for name in vars(each).keys() - saved.keys() - code:
                del vars(each)[name]
            vars(each).update(saved)
        with torch.no_grad():
            for anchored, saved in zip(self._tensors, tensors, strict=True):
                anchored.restore(TensorState(*saved))
        for each, saved in zip(self._others, others, strict=True):
            put_back(each, saved)
        self._hooks.restore(hooks)
        return extra

    def _pickle(self, state: object) -> bytes:
        self._next, self._outside = {}, []
        try:
            _Pickler(file := io.BytesIO(), self, self._memo).dump(state)
        except Exception as problem:
            raise self._refusal(problem) from problem
        self._last = self._next
        return file.getvalue()

    def _refusal(self, problem: Exception) -> Exception:
        seen = {id(self._graph.actor)}
        parts = {
            path: each
            for name, root in self._graph.kept.items()
            for path, each in walk(repr(name), root, seen)
        }
        for path, each in parts.items():
            if isinstance(each, torch.Tensor):
                check_tensor(path, each)
                if each.is_leaf and each.grad is not None:
                    check_tensor(f"{path}.grad", each.grad)
        culprit = find_unpicklable(parts) or ("a hook" if self._hooks.changes() else "an object")
        return TypeError(f"{culprit} cannot be kept: {problem}")

    def reduce_tensor(self, tensor: torch.Tensor) -> Any:
        if _parallel.is_sharded(tensor):
            layout = tensor.device_mesh, tensor.placements, tensor.shape, tensor.stride()
            return _parallel.shard, (_parallel.local(tensor), *layout)
        is_parameter = type(tensor) is torch.nn.Parameter
        if not is_parameter and type(tensor) is not torch.Tensor:
            check_tensor("a tensor", tensor)
            return NotImplemented
        if is_parameter or (tensor.requires_grad and tensor.is_leaf):
            state = is_parameter, tensor.requires_grad, tensor.grad, vars(tensor)
            return Snapshots.variable, (Elements(tensor), *state)
        return self.reduce_elements(tensor)

    def reduce_elements(self, tensor: torch.Tensor) -> Any:
        if tensor.layout != torch.strided:
            check_tensor("a tensor", tensor)
        if not tensor.dim() and tensor.is_cpu and self._on_gpu:  # An optimizer counts steps so.
            return Snapshots.scalar, (tensor.item(), tensor.dtype)
        layout = tensor.data_ptr(), tensor.shape, tensor.stride()
        if (last := self._last.get(id(tensor))) and last[1] == layout:
            self._next[id(tensor)] = last
            return last[2]
        check_tensor("a tensor", tensor)
        if tensor.device != self._storage.device or not tensor.numel():
            return tensor.detach().clone().__reduce_ex__(5)
        slot = self._storage.slot_of(tensor.untyped_storage())
        place = slot, tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        reduction = Snapshots.tensor, (pickle.dumps(place),)
        if slot is None:
            self._outside.append(tensor)
        else:
            self._next[id(tensor)] = tensor, layout, reduction
        return reduction

    # A snapshot calls these.

    def scalar(self, value: complex, dtype: torch.dtype) -> torch.Tensor:
        return torch.tensor(value, dtype=dtype, device="cpu")

    def tensor(self, place: bytes) -> torch.Tensor:
        slot, *layout = pickle.loads(place)
        if slot not in self._storages:
            self._storages[slot] = self._storage.at(slot)
        return view_of(self._storages[slot], *layout)

    def variable(
        self,
        plain: torch.Tensor,
        is_parameter: bool,
        requires_grad: bool,
        grad: torch.Tensor | None,
        attributes: dict[str, Any],
    ) -> torch.Tensor:
        made: torch.Tensor = variable_of(plain, is_parameter, requires_grad)
        made.grad = grad
        vars(made).update(attributes)
        return made
