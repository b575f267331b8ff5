"""Puts the package together: assemble.py FOLDER EXTENSION NATIVE_FILE..."""

import re
import shutil
import sys
from pathlib import Path

package, extension, *natives = map(Path, sys.argv[1:])
shutil.rmtree(package, ignore_errors=True)
source = Path(__file__).parent / "regroup"
shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
shutil.copy(extension, package)
for native in natives:
    folder = package / "_native" / native.parent.name
    folder.mkdir(parents=True, exist_ok=True)
    # A wheel holds no links, so a library goes by the name that the loader looks for.
    shutil.copy(native, folder / re.sub(r"(\.so\.\d+)\..*", r"\1", native.name))
