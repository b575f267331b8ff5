"""The `regroup` command."""

import json
import os
import sys
from pathlib import Path

from ._environment import library_path, template_command


def main() -> None:
    program = Path(__file__).parent / "_native" / "tools" / "regroup"
    # With this, the workers of `regroup serve` can run actors.
    template = {"REGROUP_WORKER_TEMPLATE": json.dumps(template_command())}
    os.execve(program, ["regroup", *sys.argv[1:]], os.environ | library_path() | template)


if __name__ == "__main__":
    main()
