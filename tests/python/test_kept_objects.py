"""Each case is a set-up and some calls. Faults between the calls must change no result."""

import copy
import weakref
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest
from support import error_of, kill

torch = pytest.importorskip("torch")
nn = torch.nn
Actor = pytest.importorskip("regroup.torch").Actor


@pytest.fixture(scope="module")
def world(new_world):
    with new_world(backend="host") as made:
        yield made


class Runner(Actor):
    def __init__(self, case):
        torch.manual_seed(0)
        self.calls = case(self)

    def run(self, number, fails=False):
        result = self.calls[number]()
        assert not fails, "as planned"
        return result

    def idle(self, fails=False):
        assert not fails, "as planned"

    def moving_parts(self):
        return len(self._instance._snapshots._steady.others)


def settle(runner):
    """After a restore, this lets the snapshots take as steady all that they can."""
    for _ in range(3):
        runner.idle().result()


def training(actor, make_net, shape=(3, 2)):
    net = actor.keep("net", make_net)
    sgd = actor.keep("sgd", lambda: torch.optim.SGD(net.parameters(), 0.1, momentum=0.9))
    data = torch.randn(shape)  # A spare draws the same, though it skips the factories.

    def step():
        sgd.zero_grad()
        output = net(data)
        (output[0] if isinstance(output, tuple) else output).square().sum().backward()
        sgd.step()
        return [each.tolist() for each in net.parameters()]

    return net, sgd, step


def linear():
    return nn.Linear(2, 2)


def an_lstm(actor):
    return [training(actor, lambda: nn.LSTM(2, 2))[2]] * 2


def a_parametrized_module(actor):
    return [training(actor, lambda: nn.utils.parametrizations.weight_norm(linear()))[2]] * 2


def hooks_of_the_factory_and_of_init(actor):
    def make():
        net = nn.utils.spectral_norm(linear())
        net.bias.register_hook(lambda grad: 2 * grad)
        return net

    net, _, step = training(actor, make)
    net.register_forward_pre_hook(lambda module, inputs: inputs[0] + 1)
    return [step] * 2


def hooks_and_classes_that_calls_change(actor):
    net, _, step = training(actor, linear)

    def add():
        net.handle = net.register_forward_hook(lambda module, inputs, output: 3 * output)
        nn.utils.parametrizations.weight_norm(net)

    return [add, step, lambda: net.handle.remove(), step]


def weights_that_are_swapped(actor):
    net, _, step = training(actor, linear)
    other = actor.keep("other", lambda: {"weight": torch.randn(2, 2)})

    def swap():
        net.weight.data, other["weight"] = other["weight"], net.weight.data
        net.weight.data = net.weight.data.T

    return [swap, step, swap, step]


def references_into_kept_objects(actor):
    _, sgd, step = training(actor, linear)
    group = sgd.param_groups[0]
    scaler = actor.keep("scaler", lambda: torch.amp.GradScaler("cpu", growth_interval=1))
    dice, log = actor.keep("both", lambda: (np.random.default_rng(1), []))

    def change():
        group["lr"] /= 2
        log.append(dice.random())
        scaler.scale(torch.ones(1))
        scaler.update(2 * scaler.get_scale())
        return step(), list(log), scaler.get_scale()

    return [change] * 3


def a_factory_that_wraps_an_attribute(actor):
    actor.inner = linear()
    step = training(actor, lambda: nn.Sequential(actor.inner))[2]
    return [lambda: (step(), actor.inner.weight.tolist())] * 3


def a_frozen_copy(actor):
    net, _, step = training(actor, linear)
    frozen = actor.weights("frozen", lambda: copy.deepcopy(net))
    return [lambda: (step(), frozen.weight.tolist())] * 3


def changes_deep_in_what_calls_have_made(actor):
    kept = actor.keep("kept", dict)

    def make():
        inner = [{"a": 1}, {1}, deque([1]), OrderedDict(a=1, b=2), defaultdict(int), torch.ones(2)]
        kept["deep"] = [tuple(inner)]

    def show():
        *plain, tensor = kept["deep"][0]
        return repr((plain, vars(plain[3]))), tensor.tolist(), tensor.requires_grad

    def change(item, how):
        return [lambda: bool(how(kept["deep"][0][item])), show]

    return [
        make,
        *change(0, lambda own: own.update(a=2)),
        *change(0, lambda own: own.update(b=own.pop("a"))),
        *change(1, lambda own: own.add(2)),
        *change(2, lambda own: own.append(2)),
        *change(3, lambda own: own.move_to_end("a")),
        *change(3, lambda own: setattr(own, "note", 1)),
        *change(4, lambda own: setattr(own, "default_factory", list)),
        *change(5, lambda own: own.unsqueeze_(0) is None),
        *change(5, lambda own: setattr(own, "data", own.view(torch.int32))),
        *change(5, lambda own: setattr(own, "data", torch.zeros(3))),
        *change(5, lambda own: own.requires_grad_() is None),
    ]


def what_a_steady_part_shares_with_one_that_changes(actor):
    steady, busy = actor.keep("both", lambda: ([], []))

    def make():
        steady.extend([[1], torch.ones(1), torch.tensor(1.0, device="cpu")])
        busy.extend([*steady, steady[1][:], np.zeros(1)])

    def count():
        steady[2].add_(1)
        busy.append(0)

    def show():
        same = [a is b for a, b in zip(steady, busy, strict=False)]
        return same, steady[1].is_set_to(busy[3]), steady[2].item()

    return [make, count, show, lambda: steady[2].add_(1).item(), show]


def what_changes_unseen(actor):
    kept = actor.keep("kept", list)

    def change():
        kept[0][0] += 1
        kept[1].count += 1
        return kept[0].tolist(), kept[1].count

    return [lambda: kept.extend([np.zeros(1), SimpleNamespace(count=0)]), change, change]


def parameters_that_calls_change(actor):
    net, _, step = training(actor, linear)

    def show():
        grads = [None if each.grad is None else each.grad.tolist() for each in net.parameters()]
        return grads, net.bias.requires_grad, dict(vars(net.bias)), net.training, repr(net)

    def hook():
        net.weight.register_hook(lambda grad: 2 * grad)

    changes = [
        step,
        step,
        net.zero_grad,
        hook,
        step,
        lambda: setattr(net.bias, "note", 1),
        lambda: net.bias.requires_grad_(False).tolist(),
        lambda: net.eval().training,
        lambda: setattr(net, "__class__", nn.Identity),
    ]
    return [call for change in changes for call in (change, show)]


def the_grad_mode(actor):
    def flip():
        torch.set_grad_enabled(not torch.is_grad_enabled())
        return torch.is_grad_enabled()

    return [flip] * 2


def the_hidden_states_of_transformers(actor):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=2, n_embd=4, n_head=1, vocab_size=5, n_positions=2)
    model = actor.keep("model", lambda: transformers.GPT2Model(config).eval())
    return [lambda: len(model(torch.tensor([[1]]), output_hidden_states=True).hidden_states)] * 2


@pytest.mark.parametrize(
    "case",
    [
        an_lstm,
        a_parametrized_module,
        hooks_of_the_factory_and_of_init,
        hooks_and_classes_that_calls_change,
        weights_that_are_swapped,
        references_into_kept_objects,
        a_factory_that_wraps_an_attribute,
        a_frozen_copy,
        changes_deep_in_what_calls_have_made,
        what_a_steady_part_shares_with_one_that_changes,
        what_changes_unseen,
        parameters_that_calls_change,
        the_grad_mode,
        the_hidden_states_of_transformers,
    ],
)
@pytest.mark.parametrize("settles", [False, True])
def test_results_are_those_of_plain_pytorch(world, case, settles):
    def make(name, factory):
        return factory()

    torch.manual_seed(0)
    expected = [call() for call in case(SimpleNamespace(keep=make, weights=make))]
    runner = world.spawn(Runner, case)
    for number, result in enumerate(expected):
        failed = runner.idle(fails=True) if settles else runner.run(number, fails=True)
        assert "as planned" in error_of(failed, "task_failed").cause
        if settles:
            settle(runner)
        assert runner.run(number).result() == result
        kill(world)
    world.dismiss(runner)


def test_a_training_step_pickles_only_the_parts_that_it_changes(world):
    def case(actor):
        _, sgd, step = training(actor, linear)
        return [step, lambda: sgd.param_groups[0].update(lr=sgd.param_groups[0]["lr"] / 2)]

    runner = world.spawn(Runner, case)
    runner.run(0).result()
    settle(runner)
    runner.run(0).result()
    assert runner.moving_parts().result() == 0
    for _ in range(9):  # The searches for steady parts get rarer.
        runner.run(1).result()
    assert runner.moving_parts().result() == 1


def test_a_steady_tensor_is_freed_by_the_call_that_drops_it(world):
    def case(actor):
        kept, seen = actor.keep("kept", list), []

        def make():
            kept.append(torch.ones(1))
            seen.append(weakref.ref(kept[0]))

        return [make, kept.clear, lambda: seen[0]() is None]

    runner = world.spawn(Runner, case)
    runner.run(0).result()
    settle(runner)
    runner.run(1).result()
    assert runner.run(2).result()


def test_a_part_that_was_steady_counts_once_against_the_limit(world):
    def case(actor):
        kept = actor.keep("kept", list)
        return [lambda: kept.append(bytes(130 << 20)), lambda: kept.append(1) or len(kept)]

    runner = world.spawn(Runner, case)
    runner.run(0).result()
    assert [runner.run(1).result() for _ in range(3)] == [2, 3, 4]
    assert "the limit is" in error_of(runner.run(0), "task_failed").cause
    world.dismiss(runner)


def test_a_module_that_is_sent_has_parameters(world):
    class Echo(Actor):
        def echo(self, value):
            return value

    back = world.spawn(Echo).echo(linear()).result()
    assert type(back.weight) is nn.Parameter and back.weight.requires_grad


def test_a_kept_attribute_is_not_assigned(world):
    class Careless(Actor):
        def __init__(self):
            self.total = self.keep("total", lambda: torch.zeros(1))

        def add(self, in_place):
            self.total = self.total.add_(1) if in_place else self.total + 1
            return self.total.item()

    careless = world.spawn(Careless)
    assert "self.total is kept" in error_of(careless.add(False), "task_failed").cause
    assert careless.add(True).result() == 1
