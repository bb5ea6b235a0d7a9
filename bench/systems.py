"""Building and running one source on Weft and on its peers."""

import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
WEFT = Path(os.environ.get("WEFT", TARGET / "release/weft")).resolve()
ENVIRONMENT = os.environ | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

# These keep the peers' traffic on loopback.
OMPI = (
    "--oversubscribe --mca oob_tcp_if_include lo --mca btl_tcp_if_include lo"
    " --mca memory ^patcher -x UCX_NET_DEVICES=lo"
)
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


def run(command: list[str]) -> str:
    """The output of a command that must succeed."""
    done = subprocess.run(
        ["timeout", "-k", "2", "120", *command],
        env=ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(
            f"{done.stdout}{done.stderr}\nexit status {done.returncode}: {shlex.join(command)}"
        )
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

    def build(self, source: str) -> str:
        program = TARGET / "bench" / self.name.replace(" ", "-") / Path(source).stem
        program.parent.mkdir(parents=True, exist_ok=True)
        run(
            [*self.compiler, "-O2", str(ROOT / source), "-o", str(program), *self.libraries.split()]
        )
        return str(program)


def weft(options: str) -> System:
    return System("Weft", [str(WEFT), "cc"], [str(WEFT), "run", *options.split()])


def open_mpi(options: str) -> System:
    return System("Open MPI", ["/usr/bin/oshcc"], ["/usr/bin/oshrun", *options.split()])


def armci_mpi(mpi: str, launcher: str) -> System:
    compiler = [f"mpicc.{mpi}", "-DWITH_MPI"]
    return System(f"ARMCI-MPI on {mpi}", compiler, launcher.split(), f"-larmci-{mpi} -lm")
