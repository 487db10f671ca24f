"""Follows a page of the manual as its reader would, in a folder that stands for a clone."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

from support.server import clean_environment

ROOT = Path(__file__).parents[2]

# Sizes, errors and ONNX Runtime's version differ between machines and releases.
_VARYING = re.compile(r"[\d.]+ MB|\d\.\de[+-]\d\d|(?<=ONNX Runtime )[\d.]+")


def blocks_of(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


class Reader:
    def __init__(self, folder, **variables):
        for name in ("examples", "LICENSE"):
            (folder / name).symlink_to(ROOT / name)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.folder, self.environment = folder, clean_environment() | {"PATH": path} | variables

    def follow(self, blocks):
        """Saves Python under the name in its first line, runs commands, and checks their output."""
        for language, text in blocks:
            if language == "python":
                (self.folder / re.match(r"# (\w+\.py)\n", text)[1]).write_text(text)
            elif language == "sh":
                self.run(text)
            else:
                assert language == "console"
                for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
                    self._check(command, shown)

    def run(self, script, status=0):
        """What it prints. The tests' environment has what the pages install."""
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", re.sub(r"(?m)^pip install .*", "", script)],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, f"{script}\n{done.stdout}"
        return done.stdout

    def _check(self, command, shown):
        printed = self.run(command, status=1 if shown.startswith("error[") else 0)
        want, got = (_VARYING.sub("N", text) for text in (shown, printed))
        matches = doctest.OutputChecker().check_output(want, got, doctest.ELLIPSIS)
        assert matches or not shown, f"$ {command}\n{printed}"
