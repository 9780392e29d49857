"""Set up a private environment under .venv, then run one job in it. Needs Python 3.14 or later.

python run.py demo         fit and decode a small simulated sample
python run.py test [ARGS]  the tests
python run.py lint         ruff on all code, and mypy on the source
python run.py docs         the manual, as a site in site/
python run.py bench [ARGS] the core benchmark, beside four peers
python run.py kernels      compile the GPU's kernels, which needs no GPU
python run.py gpu          on an NVIDIA GPU: every check of the GPU engine, then its benchmark
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# The GPU's compiler needs an older NumPy than the other jobs should get.
ENVIRONMENT = ROOT / ".venv" / ("cuda" if sys.argv[1:2] in (["gpu"], ["kernels"]) else "main")
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
SAMPLE, MODEL = "examples/counts.csv", ".venv/counts.json"

# Each job's extra, and its commands. Arguments go to the last of them.
JOBS = {
    "demo": (
        "",
        [
            f"-m hmmkit fit {SAMPLE} --columns count --family poisson --states 3 -o {MODEL}",
            f"-m hmmkit decode {MODEL} {SAMPLE}",
        ],
    ),
    "test": ("[test]", ["-m pytest -q -n logical --maxprocesses 4 --dist loadfile"]),
    "lint": ("[test]", ["-m ruff check .", "-m ruff format --check .", "-m mypy"]),
    "docs": ("[docs]", ["-m mkdocs build --strict --quiet"]),
    "bench": ("[bench]", ["benchmarks/core.py"]),
    "kernels": ("[cuda-compiler]", ["tests/engine/compile_kernels.py"]),
    "gpu": ("[gpu-bench]", ["-m pytest -v tests/engine/test_cuda.py", "benchmarks/gpu.py"]),
}


def python(*arguments):
    if status := subprocess.run([PYTHON, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def install(extra):
    """Again only when the project's requirements have changed."""
    stamp, requirements = ENVIRONMENT / f"installed{extra}", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == requirements:
        return
    print(f"installing hmmkit{extra} into {ENVIRONMENT.relative_to(ROOT)}", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    python("-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", f".{extra}")
    stamp.write_bytes(requirements)


def main(job="", *arguments):
    if job not in JOBS or sys.version_info < (3, 14):
        sys.exit(__doc__)
    if job == "gpu":
        if not shutil.which("nvidia-smi"):
            sys.exit("this job needs an NVIDIA GPU and its driver, and nvidia-smi was not found")
        os.environ["NUMBA_ENABLE_CUDASIM"] = "0"
    extra, commands = JOBS[job]
    install(extra)
    for command in commands:
        python(*command.split(), *(arguments if command is commands[-1] else ()))


if __name__ == "__main__":
    main(*sys.argv[1:])
