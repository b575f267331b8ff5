import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import descendants, served

import regroup

EXAMPLES = Path(__file__).parents[2] / "examples/python"


def run(*words, **environment):
    done = subprocess.run(
        [sys.executable, *words],
        cwd=EXAMPLES,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=600,
    )
    return done.stdout


def loaded_nccl():
    """PyTorch itself tells only the version that it was built with."""
    version = ctypes.c_int()
    ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(version))
    return version.value


def test_the_first_example():
    pytest.importorskip("torch")
    good, bad = run("first.py").splitlines()[:2]
    assert good.startswith("tensor([") and bad.startswith(("task_failed", "faulted"))


def test_the_example_of_collectives():
    assert run("collectives.py") == "[2. 4.] at attempt 2\n"


def test_ddp_ends_with_the_bits_of_plain_pytorch():
    torch = pytest.importorskip("torch")
    if torch.cuda.device_count() == 1 and loaded_nccl() < 23000:
        pytest.skip("plain PyTorch needs NCCL 2.30 for two ranks on one GPU")
    same = {
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "=lo",
        "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    }
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    plain = run(*torchrun, "train_plain.py", **same).splitlines()
    killed = run("train.py", "6", **same).splitlines()
    assert killed[-1] == plain[-1] and len(plain[-1]) == 64
    assert any(line.endswith("attempt 2") for line in killed)


@contextlib.contextmanager
def server(script, *flags):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    with subprocess.Popen(
        [sys.executable, script, "--port=0", *flags],
        cwd=EXAMPLES,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            port = int(process.stdout.readline().split()[-1])
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            yield (
                process.pid,
                lambda **body: opener.open(
                    f"http://127.0.0.1:{port}", json.dumps(body).encode(), 300
                ),
            )
        finally:
            process.terminate()


def test_among_16_streams_the_bad_one_fails_alone():
    prompts = [f"{i} reasons to" for i in range(15)]

    def lines(ask, prompt):
        return [json.loads(line) for line in ask(prompt=prompt, tokens=4)]

    with server("generate.py") as (pid, ask), ThreadPoolExecutor(16) as pool:
        calm = list(pool.map(lambda prompt: lines(ask, prompt), prompts))
        streams = [pool.submit(lines, ask, prompt) for prompt in prompts]
        bad = ask(prompt=[11, 10**6], tokens=4)
        victims = [
            each
            for each in descendants(pid)
            if Path(f"/proc/{each}/comm").read_text() == "regroup-worker\n"
        ]
        os.kill(min(victims), signal.SIGKILL)
        assert [list(json.loads(line)) for line in bad] == [["error"]]
        assert [each.result() for each in streams] == calm
        with pytest.raises(urllib.error.HTTPError, match="400"):
            ask(prompt="", tokens=4)

    from transformers import AutoModelForCausalLM, AutoTokenizer

    given = AutoTokenizer.from_pretrained("distilbert/distilgpt2")(prompts[3], return_tensors="pt")
    expected = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").generate(
        **given, max_new_tokens=4, do_sample=False
    )
    assert [line["token"] for line in calm[3]] == expected[0, -4:].tolist()


def test_a_front_end_is_replaced_under_load_and_its_conversations_go_on(tmp_path):
    def start(ask, number, name="talk"):
        return ask(conversation=f"{name} {number}", prompt=[number + 11, 262], tokens=10)

    def calls(world):
        return world.metrics().result().requests["call_actor"].latency.count

    with (
        served(tmp_path / "socket", "--spares=0") as (_, address),
        regroup.connect(address) as world,
    ):
        with server("front_end.py", f"--connect={address}") as (pid, ask):
            weights = world.find(0, "model/model").result()
            streams = [start(ask, number) for number in range(8)]
            heard = [[json.loads(each.readline()) for _ in range(2)] for each in streams]
            os.kill(pid, signal.SIGKILL)
        with server("front_end.py", f"--connect={address}") as (_, ask):
            before = calls(world)
            again = ask(conversation="talk 0", prompt=[11, 262], tokens=2)
            assert [json.loads(line) for line in again] == heard[0]
            assert calls(world) == before + 1  # It has computed nothing.
            streams = [start(ask, number, name) for name in ("talk", "anew") for number in range(8)]
            whole = [[json.loads(line) for line in each] for each in streams]
        assert whole[:8] == whole[8:] and [each[:2] for each in whole[:8]] == heard
        assert all(len(each) == 10 for each in whole)
        assert world.find(0, "model/model").result() == weights
        assert world.status().result().devices[0].generation == 1


def test_the_benchmark_gives_its_ratios():
    report = json.loads(run("-m", "regroup.bench", "--json", "--only", "calls"))
    assert report["ratios"]["empty_call"] == pytest.approx(
        report["ms"]["empty_call"] / report["ms"]["pipe"]
    )
