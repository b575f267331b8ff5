"""The `regroup` command."""

import os
import sys
from pathlib import Path

from ._environment import library_path


def main() -> None:
    program = Path(__file__).parent / "_native" / "tools" / "regroup"
    os.execve(program, ["regroup", *sys.argv[1:]], os.environ | library_path())


if __name__ == "__main__":
    main()
