"""How many planted bugs `verify` catches, and how many right programs it blames: `python -m benchmarks.mutation`.

Half of the mutants are of everyday programs, and half of the random programs of tests/fuzz. Each seed is one mutant.
"""

import argparse
import contextlib
import functools
from collections import Counter

import workbench as wb
from tests.debugger.everyday import EVERYDAY, INDICES
from tests.debugger.mutants import try_mutant
from tests.fuzz.checks import GENERATORS, draw


@functools.cache
def everyday(name):
    build, target = EVERYDAY[name]
    return wb.compile(*build(), target=target)


def random_traces(seed):
    """The program, and a trace for each target that does not refuse it."""
    kinds = list(GENERATORS)
    program = draw(kinds[seed % len(kinds)], seed)
    for target in program.targets:
        with contextlib.suppress(wb.Error):
            yield program, program.compile(target)


def mutants(seeds):
    counts = Counter()
    for seed in seeds:
        if seed % 2:
            name = list(EVERYDAY)[seed // 2 % len(EVERYDAY)]
            kind, trace = "everyday", everyday(name)
        elif traces := [each for each in random_traces(seed // 2) if not each[0].races]:
            name = kind = traces[0][0].kind
            trace = traces[seed // 6 % len(traces)][1]
        else:
            continue
        report = try_mutant(trace, seed, INDICES if seed % 2 else {})
        if report is None:
            continue
        if not report.change:
            counts["no change on the 20 inputs", "blamed" if report.is_caught else "not blamed"] += 1
            continue
        outcome = "caught" if report.is_caught else "missed"
        for group in ("changes a result", f"  {kind}", "  early" if report.is_early else "  late"):
            counts[group, outcome] += 1
        if not report.is_caught:
            print(f"Missed {seed}, {name}, {report.snapshot}: {report.mutation}; {report.change}", flush=True)
    return counts


def false_alarms(seeds):
    counts = Counter()
    for seed in seeds:
        for program, trace in random_traces(seed):
            if program.races:  # it is meant to be blamed
                continue
            verdict, outcome = trace.verify(), "passed"
            if verdict.first_bad == "input" and getattr(verdict.fault, "kind", "") == "race":
                # Some are written to race unless their indices are special, so they get their own.
                verdict, outcome = trace.verify(*program.fresh_arguments()), "own arrays"
            counts[f"random {program.kind}", outcome if verdict.ok else "blamed"] += 1
            if not verdict.ok:
                print(f"Blamed {seed}, {program.kind}, {trace.target}: {verdict}", flush=True)
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.mutation", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--mutants", type=int, default=1000)
    parser.add_argument("--programs", type=int, default=600, help="the random programs to verify as they are")
    options = parser.parse_args()
    found = mutants(range(options.first, options.first + options.mutants))
    found += false_alarms(range(options.first, options.first + options.programs))
    for (group, outcome), count in sorted(found.items()):
        print(f"{group:30}{outcome:12}{count:6}")
