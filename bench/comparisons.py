"""Weft beside its peers: one source, and each case run by the systems in turn."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from systems import HYDRA, OMPI, OMPI_5, Figure, Figures, System
from systems import armci_mpi, open_mpi, read_figures, run, weft


def openshmem(ranks: int, over_tcp: bool = False) -> list[System]:
    """Weft, and then its peers."""
    transports = "-x UCX_TLS=tcp,self --mca btl tcp,self" if over_tcp else "-x UCX_TLS=sm,self"
    heap = "300M" if ranks == 2 else "32M"  # heap_random takes 256 MiB
    sizes = f"-x SHMEM_SYMMETRIC_HEAP_SIZE={heap} -x SHMEM_SYMMETRIC_SIZE={heap}"
    options = f"-n {ranks} {transports} {sizes}"
    return [
        weft(f"-n {ranks} {'--nodes 2 --fabric tcp' if over_tcp else ''}"),
        open_mpi(4, f"{OMPI} {options}"),
        open_mpi(5, f"{OMPI_5} {options}"),
    ]


NODE, TCP = openshmem(2), openshmem(2, over_tcp=True)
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
EXAMPLES = ["random_access", "stencil", "bucket_sort", "transpose", "histogram"]
PROGRAMS = {name: f"client/c/examples/{name}.c" for name in EXAMPLES}


@dataclass(frozen=True)
class Comparison:
    systems: list[System]
    source: str
    """The source of every case that is not a program of its own."""
    targets: dict[str, float]
    """How many times better than the best peer Weft is to be."""


COMPARISONS = {
    "node": Comparison(
        NODE,
        SHMEM,
        {
            **dict(put8=3, get8=6, fetch_add=3, ping_pong=1, busy_target=3),
            **dict(put_rate=5, get_rate=6, add_rate=3.5, all_add_rate=2, strided_put=16),
            # Both sides are one memcpy.
            **dict(put_4k=0.95, put_32k=0.95, get_32k=0.95),
            **dict(put_1m=0.95, put_1m_private=0.95, get_1m=0.95),
            **dict(heap_random=1.5, allocate=1.2, halo=1.1, lock=2),
            **dict(barrier=1.5, sum_8=1.5, sum_1m=3, alltoall_8=1.5, alltoall_1m=1),
            **dict(fcollect_1k=1.5, broadcast_1m=1.2, start_up=10),
            **dict.fromkeys(EXAMPLES, 1.1),
        },
    ),
    "crowded": Comparison(
        openshmem(8),
        SHMEM,
        {
            **dict(halo=1, lock=2, barrier=2, sum_8=2, sum_1m=3),
            **dict(alltoall_8=1.5, alltoall_1m=1.2, broadcast_1m=2, start_up=10),
        },
    ),
    "full": Comparison(
        openshmem(64), SHMEM, dict(barrier=3, sum_8=3, sum_1m=4, alltoall_8=2, fcollect_1k=6)
    ),
    "tcp": Comparison(
        TCP,
        SHMEM,
        {
            # A peer runs at a bare socket's round trip, to which Weft adds its context switches.
            **dict(put8=0.8, get8=0.7, fetch_add=0.7, ping_pong=0.6, busy_target=120),
            **dict(put_rate=100, get_rate=50, add_rate=100, all_add_rate=120, strided_put=600),
            **dict(put_4k=4, put_32k=1.3, get_32k=0.85),
            **dict(put_1m=1.15, put_1m_private=0.9, get_1m=1.15),
            **dict(allocate=0.7, halo=2, lock=1.5),
            **dict(barrier=0.75, sum_8=0.75, sum_1m=1.2, alltoall_8=2, alltoall_1m=1.2),
            **dict(fcollect_1k=0.7, broadcast_1m=1),
            **dict.fromkeys(EXAMPLES, 1.1),
        },
    ),
    "armci-node": Comparison(
        ARMCI_NODE, ARMCI, dict(put_patch=8, get_patch=8, acc_patch=15, next_value=8)
    ),
    "armci-tcp": Comparison(
        ARMCI_TCP, ARMCI, dict(put_patch=2.5, get_patch=2.2, acc_patch=1.6, next_value=1)
    ),
}

Trial = Callable[[], Figures]


def medians(series: tuple[Figures, ...]) -> Figures:
    units = {case: figure.unit for figures in series for case, figure in figures.items()}
    return {
        case: Figure(statistics.median(it[case].value for it in series if case in it), unit)
        for case, unit in units.items()
    }


def in_turn(trials: list[Trial], rounds: int) -> list[Figures]:
    """The medians of each trial's figures."""
    taken = [[trial() for trial in trials] for _ in range(rounds)]
    return [medians(series) for series in zip(*taken)]


def trial_of(system: System, source: str, arguments: list[str]) -> Trial:
    command = [*system.launcher, system.build(source), *arguments]
    limit = 20 if source in PROGRAMS.values() else 120
    has_failed = False

    def trial() -> Figures:
        """A peer that gives no figure, and perhaps hangs, is not tried again."""
        nonlocal has_failed
        figures = {} if has_failed else read_figures(run(command, system.is_peer, limit))
        has_failed = not figures
        return figures

    return trial


def start_up(system: System) -> Trial:
    command = [*system.launcher, system.build(JOB)]

    def trial() -> Figures:
        start = time.perf_counter()
        run(command)
        return {"start_up": Figure(1e3 * (time.perf_counter() - start), "ms")}

    return trial


def trial_of_case(system: System, source: str, case: str) -> Trial:
    if case == "start_up":
        return start_up(system)
    if case in PROGRAMS:
        return trial_of(system, PROGRAMS[case], [])
    return trial_of(system, source, [case])


@dataclass(frozen=True)
class Outcome:
    case: str
    ours: Figure
    theirs: Figure
    peer: str
    target: float

    @property
    def lead(self) -> float:
        return self.ours.lead_over(self.theirs)


def compare_case(comparison: Comparison, case: str, rounds: int) -> Outcome:
    """The round with the median lead over the best peer.

    A machine's speed can change within seconds, so only the runs of one round are compared.
    """
    trials = [trial_of_case(system, comparison.source, case) for system in comparison.systems]
    by_peer: dict[str, list[Outcome]] = {}
    for _ in range(rounds):
        ours, *peers = (trial() for trial in trials)
        for system, theirs in zip(comparison.systems[1:], peers):
            if case in theirs:
                target = comparison.targets[case]
                outcome = Outcome(case, ours[case], theirs[case], system.name, target)
                by_peer.setdefault(system.name, []).append(outcome)
    if not by_peer:
        sys.exit(f"no peer ran {case}")
    lead = attrgetter("lead")
    return min((sorted(it, key=lead)[(len(it) - 1) // 2] for it in by_peer.values()), key=lead)


def compare(comparison: Comparison, rounds: int, only: list[str]) -> list[Outcome]:
    cases = [case for case in comparison.targets if not only or case in only]
    return [compare_case(comparison, case, rounds) for case in cases]
