"""Runs clang-tidy on source files: tidy.py BUILD FILE...

BUILD is a Meson folder that is set up for Clang. Most of clang-tidy's time goes into headers, so it
reads the files of a target joined into one. Unlike a file of #include lines, that keeps the checks
that see only the main file. Joining could hide a missing include, so Clang also parses each alone.
"""

import bisect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

from check_includes import ROOT, includes_of

# After a directive, clang-tidy takes a repeated include for a new one.
SEPARATOR = "#undef NEXT_FILE\n"


@cache
def headers_of(file: Path) -> frozenset[Path]:
    """Returns the project's headers that a file includes, directly or not."""
    direct = [ROOT / name for name in includes_of(file) if (ROOT / name).is_file()]
    return frozenset(direct).union(*map(headers_of, direct))


@dataclass
class Batch:
    """Files that have the same compiler flags and the same settings for clang-tidy."""

    build: Path
    joined: Path
    compiler: str
    flags: list[str]
    sources: list[Path] = field(default_factory=list)

    def precompiled_header(self) -> list[str]:
        return [flag for flag in self.flags if flag.endswith(".pch")]

    def plain_flags(self) -> list[str]:
        left_out = ["-include-pch", *self.precompiled_header()]
        return [flag for flag in self.flags if flag not in left_out]

    def run(self, *command: str | Path) -> str:
        """Returns what a command that fails has printed, and otherwise nothing."""
        done = subprocess.run(command, cwd=self.build, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            return ""
        return f"{done.stdout}{done.stderr}{command[0]} has failed on {self.joined.stem}\n"

    def compile(self, file: Path, precompiled: list[str], *action: str) -> str:
        using = ["-include-pch", *precompiled] if precompiled else []
        return self.run(self.compiler, *action, file, *using, *self.plain_flags())

    def parse_each(self, sources: list[Path], precompiled: list[str], known: set[Path]) -> str:
        """Parses each source alone. A header that several of them include is parsed only once."""
        users = Counter(header for source in sources for header in headers_of(source) - known)
        saving = {h: (n - 2) * (1 + len(headers_of(h) - known)) for h, n in users.items() if n > 2}
        if not saving:
            return "".join(self.compile(each, precompiled, "-fsyntax-only") for each in sources)
        best = max(sorted(saving), key=saving.__getitem__)
        with TemporaryDirectory() as folder:
            prefix, deeper = Path(folder, "prefix.hpp"), f"{folder}/prefix.pch"
            prefix.write_text(f'#include "{best}"\n')
            findings = self.compile(prefix, precompiled, "-o", deeper) or self.parse_each(
                [each for each in sources if best in headers_of(each)],
                [deeper],
                known | {best, *headers_of(best)},
            )
        others = [each for each in sources if best not in headers_of(each)]
        return findings + self.parse_each(others, precompiled, known)

    def tidy(self) -> str:
        texts = [source.read_text() + SEPARATOR for source in self.sources]
        self.joined.write_text("".join(texts))
        starts = [0, *accumulate(text.count("\n") for text in texts)]

        def original_place(found: re.Match[str]) -> str:
            line = int(found[1])
            index = bisect.bisect_left(starts, line) - 1
            return f"{self.sources[index].relative_to(ROOT)}:{line - starts[index]}"

        findings = self.run("clang-tidy-22", self.joined, "--quiet", "--", *self.plain_flags())
        return re.sub(re.escape(str(self.joined)) + r":(\d+)", original_place, findings)


def copy_settings(source: Path, to: Path) -> Path:
    """Copies each .clang-tidy that applies to a source, and returns the innermost one's folder."""
    for folder in reversed(source.relative_to(ROOT).parents):
        if (ROOT / folder / ".clang-tidy").exists():
            innermost = to / folder
            innermost.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / folder / ".clang-tidy", innermost)
    return innermost


def find_batches(build: Path, wanted: set[Path]) -> list[Batch]:
    """Takes the files that the build compiles out of `wanted`."""
    batches: dict[Path, Batch] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = (build / entry["file"]).resolve()
        if source in wanted:
            wanted.remove(source)
            words = shlex.split(entry["command"])
            target = Path(entry["output"]).parent.name
            joined = copy_settings(source, build / "joined") / f"{target}.cpp"
            batch = Batch(build, joined, words[0], words[1 : words.index("-MD")])
            batches.setdefault(joined, batch).sources.append(source)
    return sorted(batches.values(), key=lambda batch: -len(batch.sources))


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    wanted = {Path(name).resolve() for name in sys.argv[2:] if name.endswith(".cpp")}
    batches = find_batches(build, wanted)
    for source in sorted(wanted):
        print(f"clang-tidy skips {source}, which this build does not compile", file=sys.stderr)
    shared = [batch for batch in batches if len(batch.sources) > 1]
    if headers := [header for batch in shared for header in batch.precompiled_header()]:
        subprocess.run(["ninja", "--quiet", *headers], cwd=build, check=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [pool.submit(batch.tidy) for batch in batches]
        jobs += [
            pool.submit(b.parse_each, b.sources, b.precompiled_header(), set()) for b in shared
        ]
        findings = "".join(job.result() for job in jobs)
    print(findings, end="")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
