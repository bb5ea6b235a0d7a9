"""Weft alone: a large job, and jobs that share their daemons."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from comparisons import JOB, SHMEM, Trial, in_turn, start_up, trial_of
from systems import HYDRA, WEFT, Figure, Figures, read_figures, run, weft

Row = list[str]
RANKS, NODES, IDLE_JOBS = 64, 8, 100
SHARING_CASES = ["get8", "put_rate", "put_1m"]
LARGE = weft(f"-n {RANKS} --nodes {NODES} --fabric tcp")


@contextmanager
def running(command: list[str]) -> Iterator[int]:
    """Holds a process that says when it is ready and ends with its input. Yields its id."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not (process.stdout and process.stdout.readline().startswith(b"ready")):
            raise SystemExit(f"did not start: {' '.join(command)}")
        yield process.pid


def children(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def own_memory(pid: int) -> float:
    """The MiB of a process's heap, stacks and page tables."""
    fields = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return sum(int(fields[name].split()[0]) for name in ("RssAnon", "VmPTE")) / 1024


def growth(rounds: int) -> list[Row]:
    trials = [start_up(LARGE), trial_of(LARGE, SHMEM, ["barrier", "sum_8"])]
    started, timed = in_turn(trials, rounds)
    with running([*LARGE.launcher, LARGE.build(JOB), "idle"]) as launcher:
        processes = children(children(launcher)[0])
        daemons = [pid for pid in processes if Path(f"/proc/{pid}/comm").read_text() == "weftd\n"]
        memory = Figure(sum(map(own_memory, daemons)) / RANKS, "MiB")
    figures = {**started, **timed, "the daemons' memory for each rank": memory}
    return [[case, str(figure)] for case, figure in figures.items()]


class Cluster:
    """Two daemons on loopback, each with half of the cores, on which MPICH starts jobs."""

    def __init__(self, stack: ExitStack) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        run([str(WEFT), "keygen", str(folder / "key")])
        cores = sorted(os.sched_getaffinity(0))
        shares = cores[: max(1, len(cores) // 2)], cores[len(cores) // 2 :]
        self.nodes = [
            ["env", f"WEFT_SOCKET={folder}/{node}.sock", "taskset", "-c", ",".join(map(str, share))]
            for node, share in enumerate(shares)
        ]
        options = ["--private", "--listen", "127.0.0.1:0", "--fabric", "tcp", "--key-file"]
        weftd = [str(WEFT.with_name("weftd")), *options, str(folder / "key")]
        self.daemons = [stack.enter_context(running(node + weftd)) for node in self.nodes]

    def job(self, *program: str) -> list[str]:
        first, second = (["-n", "1", *node, *program] for node in self.nodes)
        return [*HYDRA.split(), *first, ":", *second]


def sharing(rounds: int) -> list[Row]:
    job, bench = LARGE.build(JOB), LARGE.build(SHMEM)
    with ExitStack() as stack:
        cluster = Cluster(stack)

        def beside(load: str, jobs: int) -> Trial:
            def trial() -> Figures:
                with ExitStack() as others:
                    for _ in range(jobs):
                        others.enter_context(running(cluster.job(job, load)))
                    return read_figures(run(cluster.job(bench, *SHARING_CASES)))

            return trial

        trials = {
            "nothing": beside("idle", 0),
            f"{IDLE_JOBS} idle jobs": beside("idle", IDLE_JOBS),
            "a flood of 8-byte puts": beside("small", 1),
            "a flood of 1 MiB puts": beside("bulk", 1),
        }
        measured = in_turn(list(trials.values()), rounds)

    def cell(figures: Figures, case: str) -> str:
        return f"{figures[case]} ({measured[0][case].lead_over(figures[case]):.2f}x)"

    return [
        [name, *(cell(figures, case) for case in SHARING_CASES)]
        for name, figures in zip(trials, measured)
    ]
