"""Breaking a real pass, by running a wrong rule on what it returns."""

from dataclasses import replace

import workbench as wb
from workbench.rewriting import rewrite


def after(name, own_pass, target="cuda"):
    """The default passes, with one more after the pass called `name`."""
    passes = wb.pipeline(target)
    passes.insert([each.name for each in passes].index(name) + 1, own_pass)
    return passes


def broken(name, rule, target="cuda", only=None):
    """The default passes, in which `name` also applies `rule`: everywhere, or only at its match number `only`."""

    def spoiled(real):
        def run(module):
            matches = []

            def counted(node):
                if (new := rule(node)) is not None:
                    matches.append(node)
                    return new if only in (None, len(matches) - 1) else None

            right = real(module)
            wrong = rewrite(right, counted)
            assert wrong is not right, f"the bug found nothing to change after {name}"
            return wrong

        return replace(real, function=run)

    return [spoiled(each) if each.name == name else each for each in wb.pipeline(target)]
