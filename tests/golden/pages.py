"""A golden file's text: the program before a pass, the program after it, and what the pass said."""

from pathlib import Path

import workbench as wb
from tests.golden.examples import EXAMPLES

PASSES = {each.name: each for target in ("sm_90", "c", "vector") for each in wb.pipeline(target)}


def path_of(name):
    return Path(__file__).with_name(f"{name}.txt")


def before_and_after(name):
    trace = EXAMPLES[name]()
    place = [snapshot.name for snapshot in trace].index(name)
    return trace[place - 1], trace[place]


def page(name, before, after):
    said = [f"{step.title}: {step.why}" for step in after.steps] + [remark.text for remark in after.remarks]
    sections = {
        name: PASSES[name].doc.splitlines()[0],
        "before": before.text,
        "after": "The program is unchanged." if after.text == before.text else after.text,
        "remarks": "\n".join(f"- {line}" for line in said) or "The pass has nothing to add.",
    }
    return "\n".join(f"==== {title}\n\n{text.rstrip()}\n" for title, text in sections.items())
