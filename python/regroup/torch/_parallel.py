"""What kept objects need of DDP, FSDP2 and DTensor, none of which is imported for it."""

import sys
from collections.abc import Iterable
from typing import Any

import torch


def _class(module: str, name: str) -> Any:
    """Returns what `isinstance` matches nothing with, unless the module has been imported."""
    return getattr(sys.modules.get(f"torch.distributed.{module}"), name, ())


def is_sharded(value: object) -> bool:
    return isinstance(value, _class("tensor", "DTensor"))


def is_fsdp(value: object) -> bool:
    return isinstance(value, _class("fsdp", "FSDPModule"))


def is_machinery(value: object) -> bool:
    """Whether the value belongs to this process's groups or streams, and so is never kept."""
    if isinstance(value, torch.Tensor | torch.nn.Module | torch.optim.Optimizer):
        return False
    return isinstance(value, torch.Stream | torch.Event) or type(value).__module__.startswith(
        ("torch.distributed.", "torch._C._distributed", "torch.cuda.graphs", "torch.cuda.memory")
    )


def own_attributes() -> set[str]:
    """Returns where FSDP2 puts its machinery on a module. The names differ between processes."""
    contract = sys.modules.get("torch.distributed._composable.contract")
    return {contract.STATE_KEY, contract.REGISTRY_KEY} if contract else set()


def local(tensor: torch.Tensor) -> Any:
    """Returns the part of a tensor that is on this rank."""
    return getattr(tensor, "_local_tensor", tensor)


def shard(part: torch.Tensor, mesh: Any, placements: Any, shape: Any, stride: Any) -> Any:
    return _class("tensor", "DTensor").from_local(
        part, mesh, placements, shape=shape, stride=stride
    )


def _modules_in(values: Iterable[object]) -> list[torch.nn.Module]:
    roots = (each for each in values if isinstance(each, torch.nn.Module))
    return list(dict.fromkeys(module for each in roots for module in each.modules()))


def wrappers_in(values: Iterable[object]) -> list[Any]:
    """Returns the instances of DDP."""
    kind = torch.nn.parallel.DistributedDataParallel
    return [each for each in _modules_in(values) if isinstance(each, kind)]


def recover(values: Iterable[object]) -> None:
    """Makes DDP and FSDP2 forget a pass that an exception has cut short."""
    for module in _modules_in(values):
        if isinstance(module, torch.nn.parallel.DistributedDataParallel):
            try:
                module.reducer._check_reducer_finalized()
            except RuntimeError:
                module.reducer._reset_state()
        elif is_fsdp(module):
            _reset_fsdp(module)


def _reset_fsdp(module: Any) -> None:
    state = module._get_fsdp_state()
    idle = type(state._training_state).IDLE
    state._training_state = idle
    state._modules_to_run_forward.clear()
    state._state_ctx.iter_forward_root = None
    state._state_ctx.post_backward_final_callback_queued = False
    getattr(state._comm_ctx, "post_forward_order", []).clear()
    for group in getattr(state, "_fsdp_param_groups", None) or filter(
        None, [state._fsdp_param_group]
    ):
        group._training_state = idle
        group.finalize_backward()
        for each in group.fsdp_params:
            if hasattr(each, "_unsharded_param"):
                each._unsharded_param.grad = None
            each.unsharded_accumulated_grad = None
    module.reshard()
