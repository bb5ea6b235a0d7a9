"""Measures Weft beside its peers, and exits with 1 if a target is missed.

docs/performance.md describes the parts. All but rdma stay on this machine's loopback.
"""

import argparse
import os
import platform
import re
import shlex
import sys
from pathlib import Path

import rdma
import reloading
import sharing
from comparisons import COMPARISONS, Outcome, compare
from systems import OPEN_MPI_5, ROOT, TARGET, System, install_open_mpi_5, run, significant

PARTS = [*COMPARISONS, "growth", "sharing", "reload", "sizes"]
PAGES = [ROOT / "docs/performance.md", ROOT / "README.md"]
HEADLINES = {
    ("node", "get8"): "8-byte get on one node",
    ("node", "barrier"): "barrier of 2 ranks on one node",
    ("tcp", "get8"): "8-byte get over TCP",
    ("tcp", "add_rate"): "scattered atomic adds over TCP",
    ("tcp", "busy_target"): "fetch-add on a computing rank over TCP",
    ("tcp", "put_1m"): "1 MiB puts over TCP",
    ("tcp", "random_access"): "a whole RandomAccess program over TCP",
    ("tcp", "stencil"): "a whole stencil program over TCP",
    ("node", "start_up"): "start and end of a job",
}


def table(heads: list[str], rows: list[list[str]]) -> str:
    widths = [max(4, *map(len, column)) for column in zip(heads, *rows)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]

    def line(row: list[str]) -> str:
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        return f"| {' | '.join(cells)} |"

    return "\n".join(map(line, [heads, rule, *rows]))


def cells(outcome: Outcome) -> list[str]:
    return [str(outcome.ours), outcome.peer, str(outcome.theirs), f"{significant(outcome.lead)}x"]


def verdict(outcome: Outcome) -> str:
    return f"{'' if outcome.lead >= outcome.target else 'missed: '}{outcome.target:g}x"


def machine(rounds: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ["openmpi-bin", "libucx0", "mpich", "libarmci-mpi-dev"]
    versions = run(["dpkg-query", "-Wf", "${Package} ${source:Upstream-Version}\n", *packages])
    newer = re.search(r"\d[\d.]+", run([f"{OPEN_MPI_5}/bin/oshrun", "--version"]))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()},"
        f" Linux {platform.release().split('-')[0]}; medians of {rounds} rounds.\n"
        f"Debian's {', '.join(versions.splitlines())}; Open MPI {newer[0] if newer else 5}."
    )


def write(name: str, text: str) -> None:
    """Replaces what stands between `<!-- bench NAME -->` and `<!-- end -->`."""
    start, end = f"<!-- bench {name} -->", "<!-- end -->"
    block = re.compile(f"{start}.*?{end}", re.DOTALL)
    for page in filter(Path.exists, PAGES):
        page.write_text(block.sub(lambda _: f"{start}\n\n{text}\n\n{end}", page.read_text()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} or rdma")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each system (default 5)")
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--case", action="append", default=[], help="compare only this case")
    scope.add_argument("--write", action="store_true", help="refresh the docs' tables and plot")
    parser.add_argument(
        "--peer",
        nargs=4,
        action="append",
        default=[],
        metavar=("PART", "NAME", "COMPILER", "LAUNCHER"),
        help="one more peer in that part, as --peer tcp Sandia oshcc 'mpiexec -n 2'",
    )
    parser.add_argument("--hosts", nargs=2, metavar="HOST", help="for rdma: two that run weftd")
    parser.add_argument("--perftest", default="", metavar="OPTIONS", help="as --perftest='-d rxe0'")
    arguments = parser.parse_args()
    arguments.parts = arguments.parts or (list(COMPARISONS) if arguments.case else PARTS)
    cases = [case for comparison in COMPARISONS.values() for case in comparison.targets]
    if unknown := (set(arguments.parts) - {*PARTS, "rdma"}) | (set(arguments.case) - set(cases)):
        parser.error(f"no such part or case: {', '.join(unknown)}")
    if unknown := {part for part, *_ in arguments.peer} - COMPARISONS.keys():
        parser.error(f"--peer takes {', '.join(COMPARISONS)}, not {', '.join(unknown)}")
    if "rdma" in arguments.parts and not arguments.hosts:
        parser.error("rdma needs --hosts")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    rounds = arguments.rounds
    outcomes: dict[tuple[str, str], Outcome] = {}

    for part, name, compiler, launcher in arguments.peer:
        COMPARISONS[part].systems.append(System(name, shlex.split(compiler), shlex.split(launcher)))
    if {"node", "crowded", "full", "tcp", "sizes"} & {*arguments.parts}:
        install_open_mpi_5()

    def show(name: str, text: str) -> None:
        print(f"{name}\n{text}\n", flush=True)
        if arguments.write:
            write(name, text)

    for part in arguments.parts:
        if part == "growth":
            show(part, table(["case", "Weft"], sharing.growth(rounds)))
        elif part == "sharing":
            show(part, table(["beside", *sharing.SHARING_CASES], sharing.sharing(rounds)))
        elif part == "reload":
            show(part, table(reloading.HEADS, reloading.pauses(rounds)))
        elif part == "rdma":
            rows = rdma.between(arguments.hosts, rounds, arguments.perftest)
            show(part, table(["case", "Weft", "Open MPI", "perftest"], rows))
        elif part == "sizes":
            from plots import plot_sizes  # only this part needs matplotlib

            path = (ROOT / "docs" if arguments.write else TARGET / "bench") / "sizes.png"
            plot_sizes(rounds, path)
            print(f"{part}\n{path}\n", flush=True)
        elif compared := compare(COMPARISONS[part], rounds, arguments.case):
            outcomes |= {(part, outcome.case): outcome for outcome in compared}
            rows = [[outcome.case, *cells(outcome), verdict(outcome)] for outcome in compared]
            show(part, table(["case", "Weft", "best peer", "", "lead", "target"], rows))

    if outcomes.keys() >= HEADLINES.keys():
        rows = [[title, *cells(outcomes[key])] for key, title in HEADLINES.items()]
        show("headlines", table(["", "Weft", "best peer", "", "lead"], rows))
        show("machine", machine(rounds))
    missed = ["/".join(key) for key, outcome in outcomes.items() if outcome.lead < outcome.target]
    if outcomes:
        met = len(outcomes) - len(missed)
        print(f"{met} of {len(outcomes)} targets met; missed: {' '.join(missed) or 'none'}")
    sys.exit(bool(missed))


main()
