"""Measures Python actors beside plain PyTorch. It needs PyTorch and transformers, but for calls."""

import argparse
import json
from typing import Any

import regroup

from . import _calls

# Each ratio's figure and baseline.
_RATIOS = {
    "empty_call": "pipe",
    "empty_transaction": "pipe",
    "token": "plain_token",
    "train_step": "plain_train_step",
    "kill_pause": "fresh_process",
    "fault_pause": "fresh_process",
    "refill": "fresh_process",
}
_PARTS = ["calls", "serving", "training"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m regroup.bench", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--backend", choices=["auto", "cuda", "host"], default="auto")
    parser.add_argument("--only", choices=_PARTS, nargs="+", default=_PARTS)
    parser.add_argument(
        "--faults", type=int, choices=range(1, 51), metavar="N", default=5, help="of each kind (5)"
    )
    flags = parser.parse_args()

    with regroup.World(backend=flags.backend, spares=0) as world:
        where = world.status().result().placement
    report: dict[str, Any] = {
        "backend": where.backend,
        "gpu": where.gpus[0].name if where.gpus else None,
    }
    times = _calls.measure(where.backend) if "calls" in flags.only else {}
    if set(flags.only) != {"calls"}:
        import torch

        from . import _serving, _training

        device = torch.device(f"cuda:{where.devices[0]}" if where.devices else "cpu")
        if "serving" in flags.only:
            serving, memory = _serving.measure(where.backend, device, flags.faults)
            times |= serving
            report["spare_mib"] = {kind: size / 2**20 for kind, size in memory.items()}
        if "training" in flags.only:
            times |= _training.measure(where.backend, device)
    report["ms"] = {name: 1000 * time for name, time in times.items()}
    report["ratios"] = {
        key: times[key] / times[base] for key, base in _RATIOS.items() if key in times
    }

    if flags.json:
        print(json.dumps(report))
        return
    for name, time in report["ms"].items():
        ratio = f"{report['ratios'][name]:9.3f} of {_RATIOS[name]}" if name in _RATIOS else ""
        print(f"{name:<18}{time:12.3f} ms{ratio}")
    for kind, size in report.get("spare_mib", {}).items():
        print(f"{'spare, ' + kind:<18}{size:12.0f} MiB")


if __name__ == "__main__":
    main()
