"""Each case is a set-up and some calls. Faults between the calls must change no result."""

import copy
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
        the_grad_mode,
        the_hidden_states_of_transformers,
    ],
)
def test_results_are_those_of_plain_pytorch(world, case):
    def make(name, factory):
        return factory()

    torch.manual_seed(0)
    expected = [call() for call in case(SimpleNamespace(keep=make, weights=make))]
    runner = world.spawn(Runner, case)
    for number, result in enumerate(expected):
        assert "as planned" in error_of(runner.run(number, fails=True), "task_failed").cause
        assert runner.run(number).result() == result
        kill(world)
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
