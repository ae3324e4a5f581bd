"""Prints the dependencies in the pyproject.toml beside it, with those of the named extras.

Unless `train` is among them, it leaves out those that a worker does not need.
"""

import re
import sys
import tomllib
from pathlib import Path

settings = tomllib.loads(Path(__file__).with_name("pyproject.toml").read_text())
project, extras = settings["project"], sys.argv[1:]
unused = [] if "train" in extras else settings["tool"]["xrayfeed"]["not-for-workers"]
needed = [line for line in project["dependencies"] if re.split("[<>=]", line)[0] not in unused]
needed += [line for extra in extras for line in project["optional-dependencies"][extra]]
print(*needed, sep="\n")
