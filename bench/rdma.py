"""Weft between two hosts with RDMA, beside Open MPI and the NIC's own figures from perftest."""

import shlex

from comparisons import SHMEM, in_turn, trial_of
from systems import WEFT, Figure, Figures, System, open_mpi, run

# For a case: perftest's nearest counterpart, its unit, and the factor that leads there.
PERFTEST = {
    "get8": ("ib_read_lat -s 8 --output latency", "ns", 1e3),
    "fetch_add": ("ib_atomic_lat --output latency", "ns", 1e3),
    "ping_pong": ("ib_write_lat -s 8 --output latency", "ns", 2e3),  # it reports one way
    "put_rate": ("ib_write_bw -s 8 --output message_rate", "Mop/s", 1),
    "put_1m": ("ib_write_bw -s 1048576 --report_gbits --output bandwidth", "GB/s", 1 / 8),
    "get_1m": ("ib_read_bw -s 1048576 --report_gbits --output bandwidth", "GB/s", 1 / 8),
}


def between(hosts: list[str], rounds: int, perftest_options: str) -> list[list[str]]:
    placement = f"-n 2 -H {','.join(hosts)} --map-by node"
    mpirun = ["mpirun.openmpi", *placement.split()]

    def perftest() -> Figures:
        figures = {}
        for case, (test, unit, factor) in PERFTEST.items():
            server = f"{test} -F {perftest_options}"
            client = f"sleep 1; {server} {shlex.quote(hosts[0])}"
            script = f"if [ $OMPI_COMM_WORLD_RANK = 0 ]; then {server} >&2; else {client}; fi"
            output = run([*mpirun, "sh", "-c", script])
            figures[case] = Figure(float(output.split()[-1]) * factor, unit)
        return figures

    systems = [System("Weft", [str(WEFT), "cc"], mpirun, is_peer=False), open_mpi(4, placement)]
    series = in_turn([*(trial_of(system, SHMEM, []) for system in systems), perftest], rounds)
    return [[case, *(str(figures.get(case, "")) for figures in series)] for case in series[0]]
