"""Checks that imports go one way: down the layers, and in no cycle of files or of folders.

An import counts towards the file that defines the item, whichever re-exports lie between. A file's
`pub use` lines and its unit tests are left out. With `--graph FOLDER`, prints what imports what there.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

Module = tuple[str, ...]

SOURCE = Path(__file__).resolve().parent.parent / "src"

# The parts of a folder, from the top down. Each imports only from later groups.
LAYERS: dict[Module, str] = {
    (): "tests > convert fit > custom fft iterative matrix_market > sparse > ranks > program > dense "
    "> runtime > backend > ir > base",
    ("dense",): "batch > decomposition > ops > transfer > matrix",
    ("runtime",): "api > scheduler > execute > channel > completion > memory > sync",
    ("backend",): "sparse_direct > open > procedure > cpu cuda mpi > interface",
    (
        "backend",
        "cuda",
    ): "backend user > queue > ops > vendor generator > launch > bindings kernels > driver",
}

IGNORED = re.compile(r'//[^\n]*|r#".*?"#|\'(?:\\.|[^\\\'])\'|"(?:\\.|[^"\\])*"', re.DOTALL)
UNIT_TESTS = re.compile(r"^#\[cfg\((?:all\()?test\b[^\n]*\nmod \w+ \{.*", re.DOTALL | re.MULTILINE)
USE = re.compile(r"(\bpub(?:\([^)]*\))? )?\buse (?!<)([^;]+);")
PATH = re.compile(r"(?<![\w:])(?:crate|super|self)(?:::\w+)+")


@dataclass
class File:
    # The path that each name in a `use` stands for.
    names: dict[str, Module] = field(default_factory=dict)
    imports: list[Module] = field(default_factory=list)


def expand(tree: str) -> Iterator[tuple[str, Module]]:
    """Gives each name that a `use` brings in, with its path."""
    stack: list[list[str]] = [[]]
    words: list[str] = []
    for token in [*re.findall(r"\w+|[{},*]", tree), ","]:
        if token == "{":
            stack.append(stack[-1] + words)
        elif token not in ",}":
            words.append(token)
            continue
        elif words:
            path = stack[-1] + (words[:-2] if "as" in words else words)
            path = path[:-1] if path[-1] == "self" else path
            yield words[-1] if "as" in words else path[-1], tuple(path)
        if token == "}":
            stack.pop()
        words = []


def read(path: Path) -> File:
    text, file = IGNORED.sub("", UNIT_TESTS.sub("", path.read_text())), File()
    for is_export, tree in USE.findall(text):
        names = dict(expand(tree))
        file.names |= names
        file.imports += [] if is_export else names.values()
    text = re.sub(r"\bpub\([^)]*\)", "", USE.sub("", text))
    file.imports += [tuple(found.split("::")) for found in PATH.findall(text)]
    return file


def home(files: dict[Module, File], module: Module, path: Module) -> Module | None:
    """The file that defines what `path` names in `module`, or None if another crate does."""
    first = path[0]
    if first not in ("crate", "super", "self") and (*module, first) not in files:
        return None
    for index, name in enumerate(path):
        if name in ("crate", "super", "self"):
            module = {"crate": (), "super": module[:-1], "self": module}[name]
        elif (*module, name) in files:
            module = (*module, name)
        elif files[module].names.get(name, (name,)) != (name,):
            return home(files, module, files[module].names[name] + path[index + 1 :])
        else:
            break
    return module


def graphs(files: dict[Module, File]) -> dict[Module, dict[str, dict[str, str]]]:
    """For each folder, the imports between its parts, each with an example."""
    found: dict[Module, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for module, file in files.items():
        for path in file.imports:
            target = home(files, module, path)
            if target is None or target == module:
                continue
            ours, theirs = (*module, "mod.rs"), (*target, "mod.rs")
            depth = next(k for k, name in enumerate(ours) if name != theirs[k])
            example = f"{'/'.join(module)} imports {path[-1]} from {'/'.join(target)}"
            found[module[:depth]][ours[depth]][theirs[depth]] = example
    return found


def faults(folder: Module, graph: dict[str, dict[str, str]]) -> Iterator[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1]
        yield "a cycle: " + "; ".join(graph[b][a] for a, b in pairwise(cycle))
    if folder in LAYERS:
        groups = LAYERS[folder].split(">")
        rank = {name: k for k, group in enumerate(groups) for name in group.split()}
        for part, targets in graph.items():
            for target, example in targets.items():
                if not rank.get(part, len(groups)) < rank.get(target, -1):
                    yield f"against the layers: {example}"


def main() -> int:
    files = {}
    for path in sorted(SOURCE.rglob("*.rs")):
        parts = path.relative_to(SOURCE).with_suffix("").parts
        files[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = read(path)
    folders = graphs(files)
    if sys.argv[1:2] == ["--graph"]:
        for part, targets in folders[Path(sys.argv[2]).parts].items():
            print(part, "->", *sorted(targets))
        return 0
    found = [fault for folder, graph in folders.items() for fault in faults(folder, graph)]
    print(*found, f"{len(files)} files, {len(found)} faults", sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
