"""Checks that includes point down the tree, as docs/architecture.md has it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

BASE = ["kernels/", "runtime/include/", "runtime/base/"]
LINK = [*BASE, "runtime/link/"]
LINK_RECORDS = [
    f"runtime/link/{name}.hpp" for name in ("protocol", "instruction", "shape", "routine")
]
PUBLIC = ["kernels/include/", "runtime/include/", "actors/include/"]
SERVICE = [*LINK, "runtime/ledger/", "runtime/pool/", "runtime/service/", "runtime/storage/"]
GPU = ["<cuda", "<nccl", "<nvrtc", "<nvtx", "<cublas"]

# What each folder may include besides its own files. The longest name that matches counts.
MAY_USE = {
    "kernels/": GPU,
    "runtime/include/": ["kernels/include/"],
    "runtime/base/": BASE,
    "runtime/link/": BASE,
    "runtime/storage/": ["kernels/include/"],
    "runtime/ledger/": [*BASE, *LINK_RECORDS],
    "runtime/worker/": [*LINK, *GPU, "<gloo"],
    "runtime/pool/": [*LINK, "runtime/ledger/sinks.hpp", "runtime/worker/in_service.hpp"],
    "runtime/service/": SERVICE,
    "actors/include/": [*PUBLIC, "<caf/"],
    "actors/": [*SERVICE, "<caf/"],
    "actors/pch/": ["tools/pch/", "<caf/"],
    "python/": [*BASE, *PUBLIC, "<caf/", "runtime/worker/actors/", "runtime/worker/in_service.hpp"],
    "tools/": [*PUBLIC, "<caf/"],
    "tools/command/": [*PUBLIC, "<caf/", "tools/", "runtime/storage/"],
    "tools/code/": [*PUBLIC, *GPU],
    "tools/baseline/": ["kernels/", "runtime/", "actors/", "tools/", "<caf/", "<gloo", *GPU],
    "examples/": [*PUBLIC, "<caf/", *GPU],
}
# Other libraries may be included anywhere.
GUARDED = ("<caf/", "<gloo", *GPU)


def includes_of(source: Path) -> Iterator[str]:
    """Yields each include as its path in the tree, or as `<name` for a guarded library."""
    for name in re.findall(r'^#include ([<"][^>"]+)', source.read_text(), re.MULTILINE):
        if name.startswith("<regroup/"):
            yield next(f + name[1:] for f in PUBLIC if (ROOT / f / name[1:]).exists())
        elif name.startswith('"'):
            yield name[1:]
        elif name.startswith(GUARDED):
            yield name


def main() -> int:
    findings = []
    for top in sorted({folder.split("/")[0] for folder in MAY_USE}):
        for source in sorted((ROOT / top).rglob("*.[ch]*")):
            path = source.relative_to(ROOT).as_posix()
            if source.suffix not in {".cpp", ".hpp", ".cu", ".cuh", ".h"}:
                continue
            folder = max(filter(path.startswith, MAY_USE), key=len, default=None)
            if folder is None:
                findings.append(f"{path} is in no folder that has a place in the tree")
                continue
            findings += [
                f"{path} may not include {name.lstrip('<')}"
                for name in includes_of(source)
                if not name.startswith((folder, *MAY_USE[folder]))
            ]
    print("".join(f"{finding}\n" for finding in findings), end="")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
