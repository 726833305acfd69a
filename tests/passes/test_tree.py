"""The source tree reads as the pipeline does."""

import ast
import re
from collections import Counter
from pathlib import Path

import workbench as wb

ROOT = Path(__file__).parents[2]
PASSES = {each.name: each for target in ("sm_90", "c", "vector") for each in wb.pipeline(target)}


def test_each_pass_stands_under_the_heading_of_its_folder():
    listed = set()
    for line in (ROOT / "passes/pipeline.py").read_text().splitlines():
        if heading := re.match(r" +# (\w+)", line):
            folder = heading[1]
        elif item := re.fullmatch(r" +(\w+),", line):
            assert PASSES[item[1]].group == folder, item[1]
            assert (ROOT / "passes" / folder).is_dir()
            listed.add(item[1])
    assert listed == set(PASSES)


def test_each_pass_gives_its_name_in_the_literature():
    assert [name for name, each in PASSES.items() if "\n\nKnown as " not in each.doc] == []


def test_tests_import_neither_each_other_nor_the_benchmarks():
    forbidden = re.compile(r"^ *(from|import) (benchmarks|tests[\w.]*(\.| import )test_)", re.MULTILINE)
    assert [path for path in (ROOT / "tests").rglob("*.py") if forbidden.search(path.read_text(encoding="utf-8"))] == []


def test_no_two_classes_share_a_name():
    files = {path.resolve() for folder in ("ir", "passes", "workbench") for path in (ROOT / folder).rglob("*.py")}
    nodes = (node for path in files for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    counts = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
