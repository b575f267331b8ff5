import contextlib

import pytest
from support import die, error_of, first_time, kill, workers

import regroup

torch = pytest.importorskip("torch")
nn, dist = torch.nn, torch.distributed
Actor = pytest.importorskip("regroup.torch").Actor


def make_net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))


def with_ddp(self):
    return nn.parallel.DistributedDataParallel(self.keep("net", make_net))


def shard(net):
    from torch.distributed.fsdp import fully_shard

    fully_shard(net[0])
    return fully_shard(net)


def with_fsdp_in_the_factory(self):
    return self.keep("net", lambda: shard(make_net()))


def with_fsdp_afterwards(self):
    return shard(self.keep("net", make_net))


def with_tensor_parallel(self):
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )

    mesh = dist.init_device_mesh(self.device.type, (self.ranks,))
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    return self.keep("net", lambda: parallelize_module(make_net(), mesh, plan))


class Trainer(Actor):
    def __init__(self, wrap):
        self.net = wrap(self)
        self.adam = self.keep("adam", lambda: torch.optim.AdamW(self.net.parameters(), lr=0.1))
        torch.manual_seed(1)

    def step(self, in_backward=None, width=6):
        loss = self.net(torch.randn(4, width, device=self.device)).square().mean()
        self.adam.zero_grad()

        def interfere(parameter):
            if in_backward:
                in_backward(self)

        hook = next(self.net.parameters()).register_post_accumulate_grad_hook(interfere)
        try:
            loss.backward()
        finally:
            hook.remove()
        self.adam.step()
        return loss.item()


def fail(actor):
    raise RuntimeError("in the backward pass")


@pytest.mark.parametrize(
    "wrap", [with_ddp, with_fsdp_in_the_factory, with_fsdp_afterwards, with_tensor_parallel]
)
def test_parallel_training_has_the_same_bits_through_faults(world, tmp_path, wrap):
    calm = world.spawn(Trainer, wrap)
    expected = [calm.step().results() for _ in range(5)]
    world.dismiss(calm)
    assert len({each[0] for each in expected}) == 5

    trainer, before = world.spawn(Trainer, wrap), workers(world)
    losses = [trainer.step().results()]
    error_of(trainer.step(width=5), "task_failed")
    losses.append(trainer.step().results())
    error_of(trainer.step(fail), "task_failed")
    losses.append(trainer.step().results())
    assert workers(world) == before
    killed = trainer.step(lambda self: self.rank == 1 and first_time(tmp_path / "died") and die())
    losses += [killed.results(), trainer.step().results()]
    assert killed.attempts == 2 and not set(before) & set(workers(world))
    assert losses == expected
    world.dismiss(trainer)


def test_ddp_remembers_a_pass_without_sync(world):
    class Accumulator(Actor):
        def __init__(self):
            self.ddp = with_ddp(self)

        def forward(self, syncs, fails=False):
            was_synced = self.ddp.require_forward_param_sync
            with contextlib.nullcontext() if syncs else self.ddp.no_sync():
                self.ddp(torch.ones(6, device=self.device)).sum().backward()
            assert not fails
            return was_synced

    accumulator = world.spawn(Accumulator)
    accumulator.forward(False)
    error_of(accumulator.forward(True, fails=True), "task_failed")
    assert accumulator.forward(False).results() == [False, False]
    kill(world)
    assert accumulator.forward(True).results() == [False, False]
    world.dismiss(accumulator)


class Summer(Actor):
    def __init__(self, fail_on=None):
        assert self.rank != fail_on, "no start"
        self.total = self.keep("total", lambda: torch.ones(1))
        dist.barrier()

    def add(self, before=None, after=None):
        assert self.rank != before, "before the collective"
        dist.all_reduce(self.total)
        assert self.rank != after, "after the collective"
        return self.total.item()


def test_an_exception_costs_workers_only_if_others_wait_in_a_collective(world):
    summer, before = world.spawn(Summer), workers(world)
    assert error_of(summer.add(after=1), "task_failed").rank == 1
    assert summer.add().results() == [2, 2] and workers(world) == before
    error = error_of(summer.add(before=1), "task_failed")
    assert error.rank == 1 and "before the collective" in error.traceback
    assert summer.add().results() == [4, 4] and not set(before) & set(workers(world))
    with pytest.raises(regroup.Error, match="load_failed.*no start"):
        world.spawn(Summer, fail_on=0)
    with pytest.raises(regroup.Error, match="one process group"):
        world.spawn(Summer.options(ranks=[1]))
    assert summer.add().results() == [8, 8]
    world.dismiss(summer)


def test_the_message_of_a_call_that_fails_reaches_no_other(world):
    class Sender(Actor):
        def pass_on(self, value, fails=False):
            message = torch.full([1], value, device=self.device)
            if self.rank == 0:
                self.sending = dist.isend(message, 1)
            else:
                assert not fails
                dist.recv(message.zero_(), 0)
            return message.item()

    sender, before = world.spawn(Sender), workers(world)
    error_of(sender.pass_on(1, fails=True), "task_failed")
    assert sender.pass_on(2).results() == [2, 2] and not set(before) & set(workers(world))
    world.dismiss(sender)


@pytest.mark.parametrize(
    "settings", [{"spares": 0}, {"spares": 2}, {"engine": "gloo", "recovery": "standby"}]
)
def test_groups_are_replaced_whole(new_world, settings):
    with new_world(3, backend="host", **settings) as world:
        summer = world.spawn(Summer.options(ranks=[2, 0]))
        for step, rank in enumerate([0, 1, 2, 2, 0, 1]):
            if step % 2 == 0:
                world.await_ready(spares=True).result()
            call = summer.add()
            kill(world, rank)
            assert call.results() == [2 ** (step + 1)] * 2
