"""Weft beside its peers: one source, runs taken in turn, and medians compared."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from systems import HYDRA, OMPI, Figure, Figures, System
from systems import armci_mpi, open_mpi, read_figures, run, weft

# Weft comes first.
NODE = [weft("-n 2"), open_mpi(f"{OMPI} -n 2 -x UCX_TLS=sm,self")]
CROWDED = [weft("-n 8"), open_mpi(f"{OMPI} -n 8 -x UCX_TLS=sm,self")]
TCP = [
    weft("-n 2 --nodes 2 --fabric tcp"),
    open_mpi(f"{OMPI} -n 2 -x UCX_TLS=tcp,self --mca btl tcp,self"),
]
MPIRUN = f"mpirun.openmpi {OMPI} -n 2"
ARMCI_NODE = [
    NODE[0],
    armci_mpi("openmpi", f"{MPIRUN} --mca btl self,vader"),
    armci_mpi("mpich", f"{HYDRA} -n 2"),
]
ARMCI_TCP = [
    TCP[0],
    armci_mpi("openmpi", f"{MPIRUN} --mca pml ob1 --mca btl self,tcp --mca osc pt2pt"),
    armci_mpi("mpich", f"{HYDRA} -n 2 -genv MPIR_CVAR_NOLOCAL 1 -genv UCX_TLS tcp,self"),
]

SHMEM, ARMCI, JOB = "bench/shmem_bench.c", "bench/armci_bench.c", "bench/job.c"
PROGRAMS = {name: f"client/c/examples/{name}.c" for name in ("random_access", "stencil")}


@dataclass(frozen=True)
class Comparison:
    systems: list[System]
    source: str
    """The source of every case that is not a program of its own."""
    targets: Mapping[str, float]
    """How many times better than the best peer Weft is to be."""


def targets(**ratios: float) -> Mapping[str, float]:
    return ratios


COMPARISONS = {
    "node": Comparison(
        NODE,
        SHMEM,
        {
            **targets(put8=4, get8=5, fetch_add=3, ping_pong=1.5, busy_target=3),
            **targets(put_rate=8, add_rate=5, strided_put=8),
            # Both sides are one memcpy.
            **targets(put_1m=0.9, put_1m_private=0.9, get_1m=0.9),
            **targets(barrier=3, sum_8=3, sum_1m=2, start_up=10, random_access=1, stencil=1),
        },
    ),
    "crowded": Comparison(CROWDED, SHMEM, targets(barrier=2, sum_8=2, sum_1m=2, start_up=10)),
    "tcp": Comparison(
        TCP,
        SHMEM,
        {
            **targets(put8=1.5, get8=1, fetch_add=1, ping_pong=1.5, busy_target=60),
            **targets(put_rate=100, add_rate=100, strided_put=200),
            **targets(put_1m=3.5, put_1m_private=3, get_1m=3),
            **targets(barrier=1, sum_8=1, sum_1m=1, random_access=1, stencil=1),
        },
    ),
    "armci-node": Comparison(
        ARMCI_NODE, ARMCI, targets(put_patch=3, get_patch=3, acc_patch=10, next_value=8)
    ),
    "armci-tcp": Comparison(
        ARMCI_TCP, ARMCI, targets(put_patch=1.5, get_patch=1.5, acc_patch=1.5, next_value=1)
    ),
}

Trial = Callable[[], Figures]


def in_turn(trials: list[Trial], rounds: int) -> list[Figures]:
    """The medians of each trial's figures."""
    taken = [[trial() for trial in trials] for _ in range(rounds)]
    return [
        {
            case: Figure(statistics.median(figures[case].value for figures in series), first.unit)
            for case, first in series[0].items()
        }
        for series in zip(*taken)
    ]


def trial_of(system: System, source: str, arguments: list[str]) -> Trial:
    command = [*system.launcher, system.build(source), *arguments]
    return lambda: read_figures(run(command))


def start_up(system: System) -> Trial:
    command = [*system.launcher, system.build(JOB)]

    def trial() -> Figures:
        start = time.perf_counter()
        run(command)
        return {"start_up": Figure(1e3 * (time.perf_counter() - start), "ms")}

    return trial


def trial_of_cases(system: System, source: str, cases: list[str]) -> Trial:
    parts = [trial_of(system, PROGRAMS[case], []) for case in cases if case in PROGRAMS]
    if "start_up" in cases:
        parts.append(start_up(system))
    if rest := [case for case in cases if case not in (*PROGRAMS, "start_up")]:
        parts.append(trial_of(system, source, rest))
    return lambda: {case: figure for part in parts for case, figure in part().items()}


@dataclass(frozen=True)
class Outcome:
    case: str
    ours: Figure
    theirs: Figure
    target: float

    @property
    def lead(self) -> float:
        return self.ours.lead_over(self.theirs)


def compare(comparison: Comparison, rounds: int, only: list[str]) -> list[Outcome]:
    cases = [case for case in comparison.targets if not only or case in only]
    trials = [trial_of_cases(system, comparison.source, cases) for system in comparison.systems]
    ours, *peers = in_turn(trials, rounds)

    def outcome(case: str) -> Outcome:
        best = min((peer[case] for peer in peers), key=ours[case].lead_over)
        return Outcome(case, ours[case], best, comparison.targets[case])

    return [outcome(case) for case in cases]
