import copy
import os
import threading

import pytest
from support import die, error_of, first_time, kill, need_gpu, on_gpu, workers

import regroup

torch = pytest.importorskip("torch")
nn = torch.nn
Actor = pytest.importorskip("regroup.torch").Actor


@pytest.fixture(scope="module")
def world(new_world):
    with new_world() as made:
        yield made


class Net(nn.Module):
    """Has each kind of state that a `state_dict` would miss."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.norm = nn.BatchNorm1d(8)
        self.dropout = nn.Dropout(0.3)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("hidden", torch.zeros(8), persistent=False)
        self.forwards = 0
        self.history = []

    def forward(self, tokens):
        self.forwards += 1
        x = self.dropout(self.norm(self.embed(tokens))) + self.hidden
        self.hidden = 0.5 * self.hidden + x.detach().mean(0)
        self.history.append(x.detach()[0])
        return self.head(x + sum(self.history) / self.forwards)


class Training:
    """Steps at every other call, so that gradients are state too."""

    def make(self, keep):
        torch.manual_seed(5)
        self.net = keep("net", lambda: Net().to(self.device))
        self.adam = keep("adam", lambda: torch.optim.AdamW(self.net.parameters(), lr=0.1))
        self.plan = keep(
            "plan", lambda: torch.optim.lr_scheduler.LambdaLR(self.adam, lambda s: 0.9**s)
        )
        self.dice = keep("dice", lambda: torch.Generator().manual_seed(3))

    def step(self, then=None):
        tokens = torch.randint(11, (6,), generator=self.dice).to(self.device)
        nn.functional.cross_entropy(self.net(tokens), tokens).backward()
        if self.net.forwards % 2 == 0:
            self.adam.step()
            self.adam.zero_grad()
            self.plan.step()
        if then:
            then(self)
        assert self.net.head.weight is self.net.embed.weight
        everything = [*self.net.parameters(), *self.net.buffers(), *self.net.history]
        return [each.tolist() for each in everything], self.net.training, self.plan.get_last_lr()


class Trainer(Training, Actor):
    def __init__(self, log=os.devnull):
        def keep(name, factory):
            def logged():
                with open(log, "a") as file:
                    file.write(f"{name} ")
                return factory()

            return self.keep(name, logged)

        self.make(keep)


def plain_steps(world, count):
    plain = Training()
    plain.device = "cuda" if on_gpu(world) else "cpu"
    plain.make(lambda name, factory: factory())
    return [plain.step() for _ in range(count)]


def wreck(actor):
    actor.net.eval().requires_grad_(False)
    actor.net.norm.weight.data = torch.ones(3, device=actor.device)
    actor.net.head = nn.Linear(1, 1)
    actor.adam.state.clear()
    actor.adam.param_groups[0]["lr"] = 9
    raise RuntimeError("wrecked")


def test_training_has_the_bits_of_plain_pytorch_through_exceptions_and_kills(world, tmp_path):
    trainer = world.spawn(Trainer, tmp_path / "factories")
    results = []
    for step in range(5):
        before = workers(world)
        failed, call = trainer.step(wreck), trainer.step()
        assert "wrecked" in error_of(failed, "task_failed").cause
        results.append(call.result())
        assert workers(world) == before
        if step < 3:
            call = trainer.step(lambda actor, step=step: first_time(tmp_path / f"{step}") and die())
            results.append(call.result())
            assert call.attempts == 2
    assert results == plain_steps(world, 8)
    assert (tmp_path / "factories").read_text() == "net adam plan dice "


def test_state_that_has_long_been_steady_survives_a_kill(world):
    """On a GPU, Adam counts its steps in tensors that lie in no buffer."""
    trainer = world.spawn(Trainer)
    results = []
    for _ in range(2):
        results += [trainer.step().result() for _ in range(13)]
        kill(world)
    results += [trainer.step().result() for _ in range(2)]
    assert results == plain_steps(world, 28)


class Keeper(Actor):
    def __init__(self, setup):
        setup(self)

    def run(self, code):
        return code(self)


def test_state_that_changes_its_form_survives(world):
    def setup(self):
        self.net = self.keep("net", nn.Linear(2, 2))  # An object needs no factory.
        self.net.late = torch.zeros(2, device=self.device)
        self.bag = self.keep("bag", lambda: {"log": torch.zeros(0, device=self.device)})

    def change(self):
        self.net.weight.data = self.net.weight.data + 1
        self.net.late += 1
        self.net.extra = nn.Parameter(torch.rand(3, device=self.device))
        self.net.extra.sum().backward()
        self.bag["log"] = torch.cat([self.bag["log"], torch.rand(5000, device=self.device)])
        self.bag["tail"] = self.bag["log"][-2:]
        self.state["mean"] = self.bag["log"].mean()

    def look(self):
        self.bag["log"][-1] = 7
        net, bag = self.net, self.bag
        parts = net.weight, net.late, net.extra, net.extra.grad, bag["log"], bag["tail"]
        return [each.tolist() for each in (*parts, self.state["mean"])], list(
            dict(net.named_parameters())
        )

    keeper = world.spawn(Keeper, setup)
    for _ in range(60):
        keeper.run(change)
    before = keeper.run(look).result()
    kill(world)
    assert keeper.run(look).result() == before
    assert before[0][1] == [60, 60] and before[0][5][1] == 7
    own = [
        each.buffer.nbytes
        for each in world.list_buffers().result()
        if f"{keeper}/.pool" in each.name
    ]
    assert sum(own) < 8 * 60 * 5000 * 4


@pytest.mark.parametrize(
    ("setup", "named"),
    [
        (lambda self: self.keep("x", lambda: {"a": [threading.Lock()]}), "'x'['a'][0] cannot"),
        (lambda self: self.keep("x", lambda: 3), "'x' is a int"),
        (lambda self: self.keep("x", lambda: torch.eye(2).to_sparse()), "'x' cannot"),
        (lambda self: self.keep("x", lambda: nn.Linear(1, 1, device="meta")), "'x'.weight cannot"),
        (
            lambda self: self.keep("x", lambda: torch.optim.SGD(nn.Linear(1, 1).parameters())),
            "not kept",
        ),
        (lambda self: [self.keep("x", dict) for _ in "12"], "already"),
        (
            lambda self: setattr(self.keep("x", Net).norm, "lines", (c for c in "ab")),
            "'x'.norm.lines cannot",
        ),
    ],
)
def test_state_that_cannot_be_kept_is_refused_by_name(world, setup, named):
    with pytest.raises(regroup.Error, match="load_failed") as refusal:
        world.spawn(Keeper, setup)
    assert named in refusal.value.cause


def test_a_call_that_leaves_such_state_fails(world):
    keeper = world.spawn(Keeper, lambda self: setattr(self, "net", self.keep("net", Net)))
    error = error_of(
        keeper.run(lambda self: self.net.history.append(threading.Lock())), "task_failed"
    )
    assert "'net'.history[0]" in error.cause
    assert (
        "__init__"
        in error_of(keeper.run(lambda self: self.keep("late", dict)), "task_failed").cause
    )
    assert keeper.run(lambda self: self.net.history).result() == []


def test_weights_are_sealed_and_a_spare_warms_up_on_throwaway_memory(world):
    def setup(self):
        self.table = self.weights("table", lambda: torch.arange(4.0))
        self.count = self.keep("count", lambda: torch.zeros(1))
        self.count += 1

    keeper = world.spawn(Keeper, setup)
    world.await_ready(spares=True).result()
    listed = {each.name: each.sealed for each in world.list_buffers().result()}
    assert listed[f"{keeper}/table"] and not listed[f"{keeper}/count"]
    error_of(keeper.run(lambda self: (self.count.add_(1), self.table.zero_())), "faulted")
    table, count = keeper.run(lambda self: (self.table, self.count)).result()
    assert table.is_cpu and (table.tolist(), count.tolist()) == ([0, 1, 2, 3], [1])


def test_tensors_travel_and_leases_become_tensors(world):
    keeper = world.spawn(Keeper, lambda self: None)
    sent = [
        torch.rand(3, 4).bfloat16().T,
        torch.tensor(True),
        torch.empty(0, 2),
        torch.rand(2, dtype=torch.cfloat).conj(),
    ]
    back = keeper.run(lambda self: copy.deepcopy(sent)).result()
    assert all(a.dtype == b.dtype and torch.equal(a, b) for a, b in zip(sent, back, strict=True))
    buffer = world.allocate(0, torch.bfloat16, 12).result()
    world.upload(buffer, sent[0])
    with world.lease(buffer, "read", (4, 3)).result() as lease:
        assert torch.equal(torch.from_dlpack(lease).cpu(), sent[0])


def device_assert(self):
    return torch.zeros(1, device=self.device)[torch.tensor([5], device=self.device)].item()


def illegal_address(self):
    whole = torch.zeros(1, device=self.device)
    torch._C._construct_storage_from_data_pointer(
        whole.data_ptr() + (1 << 42), self.device, 64
    ).fill_(1)


@pytest.mark.parametrize(
    ("fault", "code", "workers_lost"),
    [
        (device_assert, "faulted", 1),
        (illegal_address, "faulted", 1),
        (lambda self: torch.empty(1 << 42, device=self.device), "out_of_memory", 0),
    ],
)
def test_a_fault_on_the_gpu_fails_its_call_alone(world, fault, code, workers_lost):
    need_gpu(world)
    trainer = world.spawn(Trainer)
    before = world.status().result().devices[0].generation
    calls = [trainer.step(), trainer.step(fault), trainer.step()]
    assert error_of(calls.pop(1), code).effect == "rolled_back"
    assert [each.result() for each in calls] == plain_steps(world, 2)
    assert world.status().result().devices[0].generation == before + workers_lost


def test_a_graph_that_init_has_captured_works_in_a_spare(world):
    def setup(self):
        self.count = self.keep("count", lambda: torch.zeros(1))
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.count += 1
        self.graph.replay()

    need_gpu(world)
    keeper = world.spawn(Keeper, setup)
    for expected in (2, 3):
        assert (
            keeper.run(lambda self: (self.graph.replay(), self.count.item())[1]).result()
            == expected
        )
        kill(world)
