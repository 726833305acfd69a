"""What ptxas makes of the H100 kernels, which can be judged without a GPU: python -m benchmarks.sass [FOLDER]

FOLDER may hold a hand-written GEMM to compare with: `PRELUDE` and `wgmma` in hopper.py, `GEMM` in target_kernels.py.
Those three definitions are run as Python.
"""

import argparse
import ast
import re
from pathlib import Path

from benchmarks.timing import Row, in_fresh_process
from tests.passes.sass import MachineCode, generated, table_row
from workbench.assets.samples import h100
from workbench.assets.samples.attention import attention
from workbench.assets.samples.matmul import matmul
from workbench.backends import nvrtc

COLUMNS = (
    "kernel",
    "main loop",
    "`wgmma` in it",
    "waits",
    "`stmatrix`",
    "TMA stores",
    "registers",
    "spills",
    "serialised",
)


def hand_written(folder, shape):
    """Only the definitions are taken from its files, since importing them would need a GPU."""
    defined = {}
    for file, names in (("hopper.py", ("PRELUDE", "wgmma")), ("target_kernels.py", ("GEMM",))):
        module = ast.parse((folder / file).read_text(encoding="utf-8"))
        module.body = [each for each in module.body if re.match(r"(?:def )?(\w*)", ast.unparse(each))[1] in names]
        exec(compile(module, file, "exec"), defined)
    sizes = "constexpr int M = {}, N = {}, K = {};".format(*shape)
    output = nvrtc.run(defined["PRELUDE"] + sizes + defined["GEMM"], "sm_90a")
    return MachineCode.of(output.cubin, output.log)


def table(folder=None, every=False):
    yield table_row(COLUMNS)
    yield table_row(["---"] * len(COLUMNS))
    for shape, configurations in h100.GEMMS.items():
        name = "GEMM " + " × ".join(map(str, shape))
        for config in configurations if every else configurations[:1]:
            yield generated(matmul(*shape, **config)).row(f"{name}, {_described(config)}")
        if folder and h100.WIDE in configurations:
            yield hand_written(folder, shape).row(f"{name}, written by hand")
    for causal in (False, True):
        for config in h100.ATTENTION if every else h100.ATTENTION[:1]:
            name = "causal attention" if causal else "attention"
            yield generated(attention(4 * 32, 4096, 128, causal, **config)).row(f"{name}, {_described(config)}")


def _described(config):
    return f"tiles of {' × '.join(map(str, config['tile']))}, {config['stages']} stages"


def measurements():
    setup = (
        "import workbench as wb\nfrom workbench.assets.samples import h100\nfrom workbench.assets.samples.matmul "
        "import matmul"
    )
    for shape in ((4096, 4096, 4096), (4095, 4097, 4099)):
        building = f"wb.compile(matmul(*{shape}, **h100.GEMMS[{shape}][0]), target='sm_90').build()"
        yield Row(f"GEMM {' × '.join(map(str, shape))}, from source to cubin", in_fresh_process(building, setup), 0.75)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.sass", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="a hand-written GEMM to compare with")
    parser.add_argument("--all", action="store_true", help="every candidate configuration, and not only the first")
    arguments = parser.parse_args()
    for line in table(arguments.folder, arguments.all):
        print(line, flush=True)
