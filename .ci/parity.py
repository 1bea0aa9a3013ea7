"""Checks that each type of a batch has the methods of its matrix's type, from the pages that rustdoc has made."""

import re
import sys
from pathlib import Path

TWINS = {
    "DeviceMatrix": "Batch",
    "BlockMut": "BatchBlockMut",
    "Triangular": "BatchTriangular",
    "SelfAdjoint": "BatchSelfAdjoint",
    "Llt": "BatchLlt",
    "Lu": "BatchLu",
    "Qr": "BatchQr",
    "Svd": "BatchSvd",
    "SelfAdjointEigen": "BatchEigen",
}

# These are about one matrix's memory, which a batch reaches through `to_matrix` and `from_matrix`.
STORAGE = [
    "capacity",
    "reserve",
    "resize",
    "zeros_in",
    "copy_in",
    "memory_kind",
    "is_host_visible",
    "read",
    "write",
    "from_rows",
    "to_host_into",
    "copy_from_host",
    "lend",
    "lend_mut",
    "view_raw",
    "adopt_raw",
]


def methods(folder: Path, name: str) -> set[str]:
    page = (folder / f"struct.{name}.html").read_text(encoding="utf-8")
    found = set(re.findall(r'<section id="method\.(\w+)[-\d]*" class="method">', page))
    if not found:
        sys.exit(f"the page of {name} shows no methods")
    return found


def main() -> None:
    folder = Path(sys.argv[1])
    missing = [
        f"{batch} lacks {matrix}::{method}"
        for matrix, batch in TWINS.items()
        for method in sorted(methods(folder, matrix) - methods(folder, batch))
        if method not in [*STORAGE, "solve_batch"]
    ]
    if missing:
        sys.exit("\n".join(missing))


if __name__ == "__main__":
    main()
