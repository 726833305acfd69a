"""The command that adds one of the project's extras to the running Python."""

from __future__ import annotations

import re
import shlex
import sys
from importlib import metadata

PROJECT = "ir-workbench"


def install_command(extra: str) -> str:
    """The command that installs an extra's packages by name. The project's own name on PyPI could be anybody's."""
    return f"{pip('install')} {shlex.join(_requirements(extra))}"


def pip(verb: str) -> str:
    """The start of a pip command for this Python. It uses uv in an environment that uv made, which has no pip."""
    python = shlex.quote(sys.executable)
    installer = metadata.distribution(PROJECT).read_text("INSTALLER") or ""
    return f"uv pip {verb} --python {python}" if installer.strip() == "uv" else f"{python} -m pip {verb}"


def _requirements(extra: str) -> list[str]:
    wanted = []
    for line in metadata.requires(PROJECT) or []:
        requirement, _, marker = line.partition(";")
        if re.search(rf"extra == ['\"]{extra}['\"]", marker):
            own = re.fullmatch(rf"{PROJECT}\[(.+)\]", requirement.strip())
            wanted += _requirements(own[1]) if own else [requirement.strip()]
    return wanted
