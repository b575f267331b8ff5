"""What a world's workers are started with."""

import importlib.util
import json
import os
import sys
from pathlib import Path

_START = """import json, sys
sys.path[:], imports = json.loads(sys.argv[1])
from regroup._template import main
main(imports)"""


def library_path() -> dict[str, str]:
    """Returns the variable by which workers find the NCCL and NVRTC that PyTorch has installed."""
    spec = importlib.util.find_spec("nvidia")
    folders = [
        str(library.parent)
        for root in (spec and spec.submodule_search_locations) or []
        for name in ("libnccl.so.2", "libnvrtc.so.*")
        for library in Path(root).glob(f"*/lib/{name}")
    ]
    # PyTorch finds its own before any in this variable, and a world must plan for the same NCCL.
    own = filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    return {"LD_LIBRARY_PATH": ":".join([*folders, *own])} if folders else {}


def import_path() -> list[str]:
    return [os.path.abspath(folder) for folder in sys.path]


def template_command() -> list[str]:
    imports = ["regroup.torch"] if "regroup.torch" in sys.modules else []
    return [sys.executable, "-c", _START, json.dumps([import_path(), imports])]
