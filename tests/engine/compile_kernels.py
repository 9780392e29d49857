"""Compile the GPU's kernels for an H100 without one, by the route that a launch takes, and check what they need.

python tests/engine/compile_kernels.py [STATES ...]    every kernel for these numbers of states, or for a wide range
python tests/engine/compile_kernels.py --quick         one of each kind
"""

import os
import re
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

os.environ["NUMBA_ENABLE_CUDASIM"] = "0"
sys.path.insert(0, str(Path(__file__).parents[1]))
from numba.cuda import api, codegen, dispatcher
from numba.cuda.cudadrv import driver
from trellises import random_trellis

from hmmkit.core.terms import Gaussian

SIZES = [1, 2, 8, 13, 16, 17, 129, 256, 257, 512, 1024]
# What every card from the T4 on gives a block.
REGISTERS, SHARED_BYTES = 2**16, 48 * 1024
# The compiler may leave a loop over a thread's 16 states rolled up, with their values in memory, or spill a few.
STACK_BYTES = 128


def pretend_there_is_a_card():
    """CuPy's part is played by NumPy, and Numba stops short of loading what it has compiled."""
    cupy = sys.modules["cupy"] = ModuleType("cupy")
    cupy.__dict__.update({name: value for name, value in vars(np).items() if name[0] != "_"}, empty=np.zeros)
    h100 = SimpleNamespace(compute_capability=(9, 0), attributes={"MultiProcessorCount": 132})
    cupy.cuda = SimpleNamespace(Device=lambda: h100, runtime=SimpleNamespace(getDeviceCount=lambda: 1))
    for module in list(sys.modules.values()):
        if vars(module).get("get_current_device") is api.get_current_device and module is not api:
            module.get_current_device = lambda: h100
    codegen.devices = SimpleNamespace(get_context=lambda: SimpleNamespace(device=h100))
    dispatcher._Kernel.bind = lambda kernel: None
    options = driver.LinkerOptions
    driver.LinkerOptions = lambda **given: options(**given, ptxas_options="-v", verbose=True, no_cache=True)


def needs(kernel):
    """Registers for a thread, bytes of shared memory, and bytes that do not fit in registers."""
    library = next(iter(kernel.overloads.values())).library
    library.get_cubin((9, 0))
    log = library.get_linkerinfo((9, 0))
    shared = re.search(r"(\d+) bytes smem", log)
    registers, stack = (int(re.search(pattern, log)[1]) for pattern in (r"[Uu]sed (\d+) reg", r"(\d+) bytes stack"))
    return registers, int(shared[1]) if shared else 0, stack


def main(*arguments):
    pretend_there_is_a_card()
    from hmmkit.engine import cuda as engine
    from hmmkit.engine.cuda import passes, recursions, runtime

    seen, faults = {}, []

    def compile_only(kernel, kinds, blocks, threads):
        if (kernel, kinds) not in seen:
            seen[kernel, kinds] = kernel.__name__, threads
            registers, shared, stack = needs(runtime.compiled(kernel, kinds))
            line = f"{kernel.__name__}: {threads} threads, {registers} registers, {shared} shared, {stack} stack"
            print("  " + line, flush=True)
            if (
                -(-threads // 32) * 32 * -(-registers // 8) * 8 > REGISTERS
                or shared > SHARED_BYTES
                or stack > STACK_BYTES
            ):
                faults.append(line)
        return lambda *_: None

    runtime._configured, runtime._argument = compile_only, id
    teams = passes.product_team

    def run(graph, terms, size, deep, *queries):
        print(f"{size} states, {graph}, {' + '.join(terms)}{', deep' * deep}")
        passes.product_team = lambda size, **_: teams(size, deep)
        trellis = random_trellis(1, graph, terms, size, [3])
        if terms == ["gaussian"]:  # one variable, so that it is computed inside the recursions
            trellis.terms[0] = Gaussian(*(array[:, :1] for array in trellis.terms[0]))
        for query in queries:
            seeds = {"sample_paths": (1, 0)}.get(query, ())
            getattr(engine, query).__wrapped__(trellis, *seeds)

    runtime.launch_over(recursions.check_seams, 1, np.zeros((2, 1)), np.zeros((2, 1)), 0, np.zeros(1, np.int8))
    if arguments == ("--quick",):
        run("zeros", ["quadratic"], 2, False, "expect", "sample_paths")
        run("dense", ["table"], 256, False, "viterbi")
        assert ("best", 256) in seen.values(), "the launches no longer reach the compiler"
    for size in [] if arguments == ("--quick",) else map(int, arguments or SIZES):
        run("dense", ["gaussian"], size, False, "expect", "viterbi", "sample_paths")
        run("zeros", ["table"], size, False, "expect")
        run("dense", ["quadratic", "linear"], size, True, "expect")
        run("zeros", ["gaussian"], size, True, "smooth")
    sys.exit("\n".join(["too large for a block, or spilled:", *faults]) if faults else 0)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main(*sys.argv[1:])
