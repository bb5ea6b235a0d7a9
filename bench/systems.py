"""Building and running one source on Weft and on its peers."""

import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
WEFT = Path(os.environ.get("WEFT", TARGET / "release/weft")).resolve()
OPEN_MPI_5 = Path(os.environ.get("OPEN_MPI_5", TARGET / "bench/open-mpi-5"))
ENVIRONMENT = os.environ | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OSHMEM_CC": "gcc",  # conda-forge's wrapper asks for a compiler of its own
}

# These keep the peers' traffic on loopback.
OMPI_5 = "--oversubscribe --mca btl_tcp_if_include lo -x UCX_NET_DEVICES=lo"
OMPI = f"{OMPI_5} --mca oob_tcp_if_include lo --mca memory ^patcher"
HYDRA = "mpiexec.mpich -iface lo -genv UCX_NET_DEVICES lo"


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str

    def lead_over(self, other: "Figure") -> float:
        """How many times better this is."""
        return self.value / other.value if self.unit.endswith("/s") else other.value / self.value

    def __str__(self) -> str:
        value, unit = self.value, self.unit
        for small, large in ("ns", "µs"), ("µs", "ms"):
            if unit == small and value >= 1000:
                value, unit = value / 1000, large
        return f"{significant(value)} {unit}"


Figures = dict[str, Figure]


def significant(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def run(command: list[str], may_fail: bool = False, seconds: int = 120) -> str:
    """The output of a command. One that may fail gives what it had printed."""
    done = subprocess.run(
        ["timeout", "-k", "2", str(seconds), *command],
        env=ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    failure = f"exit status {done.returncode}: {shlex.join(command)}"
    if done.returncode and may_fail:
        print(failure, file=sys.stderr)
    elif done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\n{failure}")
    return done.stdout


def read_figures(output: str) -> Figures:
    """Reads the lines that begin with a case, a value and a unit."""
    lines = (line.split() for line in output.splitlines())
    return {
        words[0]: Figure(float(words[1]), words[2])
        for words in lines
        if len(words) >= 3 and words[2] in ("ns", "ms", "Mop/s", "GB/s")
    }


@dataclass(frozen=True)
class System:
    name: str
    compiler: list[str]
    launcher: list[str]
    libraries: str = "-lm"
    is_peer: bool = True

    def build(self, source: str) -> str:
        program = TARGET / "bench" / self.name.replace(" ", "-") / Path(source).stem
        build_once(program, *self.compiler, "-O2", str(ROOT / source), *self.libraries.split())
        return str(program)


@cache
def build_once(program: Path, *command: str) -> None:
    program.parent.mkdir(parents=True, exist_ok=True)
    run([*command, "-o", str(program)])


def weft(options: str) -> System:
    return System("Weft", [str(WEFT), "cc"], [str(WEFT), "run", *options.split()], is_peer=False)


def open_mpi(version: int, options: str) -> System:
    folder = {4: "/usr/bin", 5: OPEN_MPI_5 / "bin"}[version]
    launcher = [f"{folder}/oshrun", *options.split()]
    return System(f"Open MPI {version}", [f"{folder}/oshcc"], launcher)


def install_open_mpi_5() -> None:
    """Debian has only Open MPI 4."""
    if (OPEN_MPI_5 / "bin/oshcc").exists():
        return
    if not shutil.which("micromamba"):
        sys.exit("Open MPI 5 is a peer: install micromamba, or set OPEN_MPI_5 to its prefix")
    create = ["micromamba", "create", "-qy", "-p", str(OPEN_MPI_5), "--override-channels"]
    subprocess.run([*create, "-c", "conda-forge", "openmpi=5", "ucx"], check=True)


def armci_mpi(mpi: str, launcher: str) -> System:
    compiler = [f"mpicc.{mpi}", "-DWITH_MPI"]
    return System(f"ARMCI-MPI on {mpi}", compiler, launcher.split(), f"-larmci-{mpi} -lm")
