#!/usr/bin/env python3
"""Fails unless each C++ or Python snippet of the manual is part of an example, which CI runs."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def bare(code: str) -> str:
    """Without comments, white space or the namespace."""
    return re.sub(r"//.*|# .*|/\*.*?\*/|\s|regroup::", "", code)


def main() -> int:
    paths = [*ROOT.glob("examples/**/*.cpp"), *ROOT.glob("examples/**/*.py")]
    examples = [bare(path.read_text("utf-8")) for path in paths]
    strays = []
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text("utf-8")
        for block in re.finditer(r"```(?:cpp|python)\n(.*?)```", text, re.DOTALL):
            pieces = [bare(piece) for piece in re.split(r"(?://|#) \.\.\..*", block[1])]
            if not any(all(piece in example for piece in pieces) for example in examples):
                line = text.count("\n", 0, block.start()) + 1
                strays.append(f"{page.relative_to(ROOT)}:{line}: this snippet is in no example")
    print(*strays, sep="\n", end="\n" if strays else "", file=sys.stderr)
    return 1 if strays else 0


if __name__ == "__main__":
    sys.exit(main())
