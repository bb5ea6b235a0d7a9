"""The pause that ranks see while a daemon is reloaded."""

import statistics
import subprocess

from sharing import RANKS, Row
from systems import WEFT, Figure, read_figures, run, weft

HEADS = ["segments", "huge pages", "small pages"]
MEBIBYTES_EACH = [4, 64]
SYSTEM = weft(f"-n {RANKS} --nodes 2 --fabric tcp")


def pause(mebibytes: int, huge_pages: str, rounds: int) -> Figure:
    settings = ["env", f"WEFT_HUGE_PAGES={huge_pages}", f"SHMEM_SYMMETRIC_SIZE={mebibytes}M"]
    command = [*settings, *SYSTEM.launcher, SYSTEM.build("bench/pause.c"), str(mebibytes)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as job:

        def step() -> str:
            assert job.stdin and job.stdout
            job.stdin.write("\n")
            return job.stdout.readline().strip()

        def reload() -> float:
            run(["env", f"WEFT_SOCKET={step()}", str(WEFT), "reload"])
            return read_figures(step())["pause"].value

        return Figure(statistics.median(reload() for _ in range(rounds)), "ms")


def pauses(rounds: int) -> list[Row]:
    return [
        [f"{RANKS * each:,} MiB", *(str(pause(each, pages, rounds)) for pages in ("auto", "off"))]
        for each in MEBIBYTES_EACH
    ]
