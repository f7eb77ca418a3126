"""Make the tables and figures of PnP-AdaNet or MDT-Net from any data. docs/benchmarks.md explains it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from papers import mdt, pnp
from papers.bench import Bench

from scanbridge.cli.main import set_up_logging
from scanbridge.cli.parser import assignment
from scanbridge.common.errors import UserError

PAPERS = {"pnp": pnp.reproduce, "mdt": mdt.reproduce}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paper", choices=PAPERS)
    parser.add_argument("data", nargs="+", help="pnp: source and target, or MM-WHS. mdt: the vendors, or RETOUCH")
    parser.add_argument("--out", type=Path, required=True, help="the same command resumes it")
    parser.add_argument("--tables", type=int, nargs="+", choices=range(1, 5), default=[1, 2, 3, 4])
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, help="for each cell (default: the preset's own steps)")
    budget.add_argument("--steps", type=int, help="for each cell")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--preset", choices=("cpu", "gpu", "paper"), default="cpu")
    parser.add_argument("--device")
    parser.add_argument("--rows", nargs="+", metavar="TEXT", help="only the rows whose name holds one of these")
    parser.add_argument("--set", type=assignment, nargs="+", default=[], help="ID=VALUE, wherever there is such an id")
    options = parser.parse_args(argv)
    set_up_logging()
    settings = {name: getattr(options, name) for name in ("minutes", "steps", "seeds", "preset", "device", "rows")}
    try:
        bench = Bench(options.out.absolute(), dict(options.set), **settings)
        PAPERS[options.paper](bench, options.data, options.tables)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"Tables: {options.out}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
