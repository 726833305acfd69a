"""Makes the students' notebooks in notebooks/labs/ from the sources here: `python course/release.py`."""

import hashlib
import re
from pathlib import Path

import nbformat
from nbgrader import preprocessors

from workbench.ir.errors import Error
from workbench.ir.files import check_replaceable, read_text, write_whole

COURSE = Path(__file__).resolve().parent
LABS = COURSE.parent / "notebooks" / "labs"
SEAL = re.compile(r'(?<="released_sha256": ")[0-9a-f]*')
"""A released notebook carries the digest of its own text, which shows whether anybody has worked in it since."""

# The steps of `nbgrader generate_assignment`, less the one that fills a gradebook.
STEPS = (
    preprocessors.LockCells,
    preprocessors.ClearSolutions,
    preprocessors.ClearOutput,
    preprocessors.ClearHiddenTests,
    preprocessors.ClearMarkScheme,
    preprocessors.ComputeChecksums,
    preprocessors.CheckCellMetadata,
)


def sources() -> list[Path]:
    return sorted(COURSE.glob("source/*/*.ipynb"))


def student_version(source: Path) -> str:
    """The notebook's text, without solutions, hidden tests or outputs."""
    notebook = nbformat.read(source, as_version=4)
    for step in STEPS:
        notebook, _ = step().preprocess(notebook, {})
    notebook.metadata["released_sha256"] = ""
    return sealed(nbformat.writes(notebook) + "\n")


def sealed(text: str) -> str:
    return SEAL.sub(hashlib.sha256(SEAL.sub("", text).encode()).hexdigest(), text)


def is_as_released(path: Path) -> bool:
    text = read_text(path).replace("\r\n", "\n")  # git may have changed the line ends
    return bool(SEAL.search(text)) and sealed(text) == text


def release(folder: Path) -> None:
    """Writes nothing if any notebook in the folder holds somebody's work."""
    for source in sources():
        check_replaceable(folder / source.name, is_as_released)
    for source in sources():
        write_whole(folder / source.name, student_version(source).encode())
        print(folder / source.name)


if __name__ == "__main__":
    try:
        release(LABS)
    except Error as error:
        raise SystemExit(f"error: {error.message}\n  Try: {error.hint}") from None
