"""Reads the machine code that ptxas makes of a kernel."""

import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass

import workbench as wb


@dataclass
class MachineCode:
    """The kernel that multiplies, in a cubin that may have others."""

    lines: list[str]
    log: str

    @staticmethod
    def of(cubin, log):
        from cuda.pathfinder import find_nvidia_binary_utility

        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin)
            file.flush()
            text = subprocess.check_output([find_nvidia_binary_utility("nvdisasm"), "-c", file.name], text=True)
        (kernel,) = (part for part in text.split("\n.text.") if "HGMMA" in part)
        return MachineCode([line.strip() for line in re.sub(r"/\*\w+\*/", "", kernel).splitlines()], log)

    @property
    def main_loop(self):
        """The instructions of the shortest loop that has a `wgmma`, which SASS calls HGMMA."""
        labels = {line.removesuffix(":"): at for at, line in enumerate(self.lines) if line.startswith(".L_")}
        branches = [(at, re.match(r"(?:@\S+ +)?BRA .*\((.*)\)", line)) for at, line in enumerate(self.lines)]
        loops = [self.lines[labels[branch[1]] : at + 1] for at, branch in branches if branch]
        shortest = min((loop for loop in loops if opcodes(loop)["HGMMA"] and "EXIT ;" not in loop), key=len)
        return [line for line in shortest if line.endswith(";")]

    @property
    def waits(self):
        """How many groups of `wgmma` each wait of the main loop leaves running."""
        return [int(found, 16) for found in re.findall(r"WARPGROUP.DEPBAR.LE gsb0, (\w+)", " ".join(self.main_loop))]

    @property
    def registers(self):
        """At the start, and then of each role."""
        traded = re.findall(r"USETMAXREG\S* (?:\w+, )?(0x\w+)", " ".join(self.lines))
        return [max(map(int, re.findall(r"Used (\d+) registers", self.log))), *sorted(int(n, 16) for n in traded)]

    @property
    def spilled_bytes(self):
        return sum(map(int, re.findall(r"(\d+) bytes (?:spill stores|stack frame)", self.log)))

    @property
    def is_serialised(self):
        """ptxas warns with a C75xx code when it adds a wait or a fence to `wgmma`, or ignores `setmaxnreg`."""
        return bool(re.search(r"C75\d\d|serializ", self.log))

    def row(self, name):
        loop, everywhere = opcodes(self.main_loop), opcodes(self.lines)
        listed = (", ".join(map(str, numbers)) for numbers in (self.waits, self.registers))
        cells = [
            name,
            loop.total(),
            loop["HGMMA"],
            next(listed),
            everywhere["STSM"],
            everywhere["UTMASTG"],
            next(listed),
        ]
        return table_row([*cells, self.spilled_bytes, "yes" if self.is_serialised else "no"])


def opcodes(lines):
    return Counter(re.match(r"(?:@\S+ +)?(\w+)", line)[1] for line in lines if line.endswith(";"))


def table_row(cells):
    return f"| {' | '.join(map(str, cells))} |"


def generated(program, **options):
    build = wb.compile(program, target="sm_90", multiprocessors=132, **options).build()
    return MachineCode.of(build.cubin, build.log)
