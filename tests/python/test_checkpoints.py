"""Checkpoints as other libraries read and write them, and actors that go on from one."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support import served, wait_until, workers

import regroup


def test_a_hugging_face_model_goes_through_two_ranks_unchanged(world, tmp_path):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    from safetensors.torch import load_file

    settings = transformers.GPT2Config(
        n_layer=2, n_embd=32, n_head=4, vocab_size=101, n_positions=8
    )
    model = transformers.GPT2LMHeadModel(settings).to(torch.bfloat16)
    model.save_pretrained(tmp_path / "theirs", max_shard_size="20KB")
    layouts = {"*.c_attn.weight": regroup.Sliced(1, parts=3), "*.wte.weight": 0, "*": None}
    loaded = world.load(tmp_path / "theirs", prefix="gpt/", layouts=layouts, sealed=True).result()
    own = {each.name: each for each in loaded if each.buffer.rank == 1}
    assert own["gpt/transformer.wte.weight"].shape == [50, 32]
    fused = model.transformer.h[1].attn.c_attn.weight.detach().view(32, 3, 32)[:, :, 16:]
    found = world.download(own["gpt/transformer.h.1.attn.c_attn.weight"].buffer).result()
    assert np.array_equal(found.view(np.int16), fused.flatten().view(torch.int16).numpy())

    world.save(tmp_path / "ours", prefix="gpt/", layouts=layouts, shard_bytes=30_000).result()
    index = json.loads((tmp_path / "ours/model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(index.values())) > 1
    for name, shard in index.items():
        assert torch.equal(load_file(tmp_path / "ours" / shard)[name], model.state_dict()[name])
    settings.save_pretrained(tmp_path / "ours")
    again = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "ours")
    assert all(
        torch.equal(each, model.state_dict()[name]) for name, each in again.state_dict().items()
    )


class Walker(regroup.Actor):
    def __init__(self):
        self.state["path"] = [self.rank]

    def walk(self, steps):
        self.state["path"] += np.random.randint(1000, size=steps).tolist()
        return self.state["path"][0], sum(self.state["path"])


def test_an_actor_is_saved_between_its_calls_and_restored_on_other_ranks(world, tmp_path):
    walker = world.spawn(Walker.options(ranks=[1, 0]))
    walker.walk(50_000)  # Its state outgrows its buffer.
    saved = world.save_actor(walker, tmp_path / "walker")
    after = walker.walk(3)
    saved.result()
    twins = [
        world.spawn(Walker.options(restore=tmp_path / "walker", ranks=r)) for r in ([1, 0], [0, 1])
    ]
    assert [each.walk(3).results() for each in twins] == [after.results()] * 2

    before = len(world.list_buffers().result())
    with pytest.raises(regroup.Error, match="ranks holds 1"):
        world.spawn(Walker.options(restore=tmp_path / "walker", ranks=[0]))
    with pytest.raises(regroup.Error, match="load_failed"):
        world.spawn(Walker.options(restore=tmp_path / "walker"), "an argument too many")
    wait_until(lambda: len(world.list_buffers().result()) == before)


SCRIPT = """
import dataclasses, enum, sys
import regroup

class Mood(enum.Enum):
    CALM = 1

@dataclasses.dataclass
class Day:
    mood: Mood

class Diary(regroup.Actor):
    def __init__(self):
        self.state["day"] = Day(Mood.CALM)

    def is_calm(self):
        return self.state["day"] == Day(Mood.CALM)

with regroup.World(backend="host", spares=0) as world:
    diary = world.spawn(Diary.options(restore=sys.argv[1] or None))
    world.save_actor(diary, sys.argv[2]).result()
    assert diary.is_calm().result()
"""


def test_the_classes_of_a_script_are_the_same_when_it_runs_again(tmp_path):
    for restore in "", tmp_path / "diary":
        subprocess.run([sys.executable, "-c", SCRIPT, restore, tmp_path / "diary"], check=True)


def test_training_goes_on_with_the_same_bits_after_the_server_is_lost(new_world, tmp_path):
    torch = pytest.importorskip("torch")
    import regroup.torch

    class Trainer(regroup.torch.Actor):
        def __init__(self):
            self.frozen = self.weights("frozen", lambda: torch.nn.Linear(8, 8))
            layers = torch.nn.Linear(8, 16), torch.nn.Dropout(), torch.nn.Linear(16, 1)
            self.model = self.keep("model", torch.nn.Sequential(*layers))
            self.optimizer = self.keep("optimizer", torch.optim.Adam(self.model.parameters()))

        def step(self):
            self.optimizer.zero_grad()
            self.model(
                self.frozen(torch.randn(4, 8, device=self.device))
            ).square().mean().backward()
            for each in self.model.parameters():
                torch.distributed.all_reduce(each.grad)
            self.optimizer.step()
            return [each.tolist() for each in self.model.parameters()]

    with served(tmp_path / "socket", "--ranks=2", "--spares=0") as (server, address):
        world = regroup.connect(address)
        trainer = world.spawn(Trainer)
        trainer.step()
        world.save_actor(trainer, tmp_path / "trainer", shard_bytes=50_000, timeout=300).result()
        expected = [trainer.step().results() for _ in range(3)]
        server.kill()
        assert trainer.step().exception().code == "world_stopped"
    with new_world(2, spares=0) as world:
        trainer = world.spawn(Trainer.options(restore=tmp_path / "trainer"))
        before = workers(world)
        with pytest.raises(regroup.Error, match="load_failed"):
            world.spawn(Trainer.options(restore=tmp_path / "trainer"), "an argument too many")
        assert [trainer.step().results() for _ in range(3)] == expected
        assert workers(world) == before
