"""Times every preset and option beside its peer, and every interface, on the GPU if there is one.

    scripts/setup bench && .venv/bin/python scripts/benchmark.py --data DATA

Rates are by the wall clock, and each row has a new process. xrayfeed draws a new scene and new
noise for every tuple, and makes its labels; a peer gets one finished object. gVXR takes part if it
is installed and has a display.
"""

import argparse
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import astra_pipeline, floors, gvxr_peer, interfaces, projectors, scans, training
from bench.cases import cases
from bench.meters import XRAYFEED, Row, apart, machine

from xrayfeed.protocol.recipes.schema.tomograms import TomogramRecipe
from xrayfeed.protocol.support.files import write_bytes

Rows = Iterator[tuple[str, Row]]

_THROUGH_ALL = "^(demo|avocado|conveyor|mg-al)$"
_MEASURED = ["tuples/s", "first batch, s", "GB", "GPU, GB"]


def chosen(given: argparse.Namespace, default: str, folder: Path) -> Iterator[tuple]:
    for name, case in cases(given.data).items():
        if re.search(given.cases or default, name):
            recipe = case.make(folder)
            timing = recipe, interfaces.IN_PROCESS, case.batch_size, given.seconds
            yield name, recipe, case.batch_size, apart(interfaces.streamed, *timing)


def beside_peers(given: argparse.Namespace, folder: Path) -> Rows:
    for name, recipe, _, ours in chosen(given, "", folder):
        is_ct = isinstance(recipe, TomogramRecipe)
        peers = (
            {"ASTRA": astra_pipeline.astra_rate} if is_ct else {"nanoDRR": projectors.nanodrr_rate}
        )
        peers |= {"ASTRA": projectors.astra_rate} if name == "avocado" else {}
        if name == "avocado" and find_spec("gvxrPython3") and os.environ.get("DISPLAY"):
            peers["gVXR"] = gvxr_peer.gvxr_rate
        for peer, timed in peers.items():
            theirs = apart(timed, recipe, given.seconds)
            ratio = {"peer": peer, "its tuples/s": theirs["tuples/s"]}
            ratio["times the peer"] = ours["tuples/s"] / theirs["tuples/s"]
            yield name, ours | ratio | {"rays a pixel": theirs.get("rays a pixel", "")}


def through_interfaces(given: argparse.Namespace, folder: Path) -> Rows:
    for name, recipe, size, ours in chosen(given, _THROUGH_ALL, folder):
        yield f"{name}, {interfaces.IN_PROCESS}", ours
        with TemporaryDirectory(dir=folder) as own:
            for way, row in interfaces.others(
                recipe, size, ours["tuples/s"], given.seconds, Path(own)
            ):
                yield f"{name}, {way}", row


def commands(given: argparse.Namespace, folder: Path) -> Rows:
    began_s = time.perf_counter()
    subprocess.run([XRAYFEED, "--help"], check=True, stdout=subprocess.DEVNULL)
    yield "--help", {"seconds": time.perf_counter() - began_s}
    yield from scans.scan_rows(given.data, folder)


TABLES = {
    "peers": (beside_peers, [*_MEASURED, "peer", "its tuples/s", "times the peer", "rays a pixel"]),
    "interfaces": (through_interfaces, [*_MEASURED, "seconds", "waiting, %"]),
    "commands": (commands, ["seconds", "GB", "GPU, GB"]),
    "training": (
        lambda given, _: training.training_rows(given.seconds),
        ["tuples/s", "of a kept batch, %"],
    ),
    "kernels": (
        lambda given, _: floors.kernel_rows(given.seconds),
        ["ms", "floor, ms", "by", "times the floor"],
    ),
}


def cell(value: object) -> str:
    return f"{float(f'{value:.3g}'):,g}" if isinstance(value, float) else str(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--cases", help="a regular expression; . takes all through all interfaces")
    parser.add_argument("--seconds", type=float, default=2, help="for each rate")
    parser.add_argument("--data", type=Path, default=os.environ.get("XRAYFEED_TEST_DATA"))
    parser.add_argument("--json", type=Path, help="also write the rows here")
    given, results = parser.parse_args(), []
    if given.json and given.json.exists():
        parser.error(f"{given.json} exists; choose another name")
    print(f"On {machine()}.")
    for table in given.tables:
        rows, columns = TABLES[table]
        print(f"\n| {table} | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}", flush=True)
        with TemporaryDirectory() as folder:
            for name, row in rows(given, Path(folder)):
                print(
                    "|",
                    " | ".join([name, *(cell(row.get(c, "")) for c in columns)]),
                    "|",
                    flush=True,
                )
                results.append({"table": table, "name": name, **row})
                if given.json:
                    write_bytes(given.json, json.dumps(results, indent=1).encode())


if __name__ == "__main__":
    main()
