"""abi.py record|check LIBRARY: the interface may only gain functions, enumerators and fields at a struct's end."""

import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
BASELINE = HERE / "libvram.abi"
ONLY_THE_INTERFACE = ["--headers-dir", f"{HERE.parents[1]}/include"] + """
    --drop-private-types --exported-interfaces-only --drop-undefined-syms --no-corpus-path --no-comp-dir-path
    --no-architecture --no-elf-needed --no-show-locs --no-parameter-names --short-locs --type-id-style hash""".split()


def describe(library: str) -> str:
    return subprocess.check_output(["abidw", *ONLY_THE_INTERFACE, library], text=True)


def structs(corpus: ElementTree.Element) -> list[ElementTree.Element]:
    return corpus.findall(".//class-decl[@size-in-bits]")


def without_growth(description: str) -> bytes:
    """Cuts each struct back to its recorded size. abidiff's own suppression for growth also hides a changed field."""
    recorded = ElementTree.parse(BASELINE).getroot()
    recorded_bits = {struct.get("name"): int(struct.attrib["size-in-bits"]) for struct in structs(recorded)}
    corpus = ElementTree.fromstring(description)
    for struct in structs(corpus):
        bits = int(struct.attrib["size-in-bits"])
        bits = min(bits, recorded_bits.get(struct.get("name"), bits))
        struct.set("size-in-bits", str(bits))
        for member in struct.findall("data-member"):
            if int(member.attrib["layout-offset-in-bits"]) >= bits:
                struct.remove(member)
    return ElementTree.tostring(corpus)


def check(library: str) -> int:
    with tempfile.NamedTemporaryFile(buffering=0) as current:
        current.write(without_growth(describe(library)))
        return subprocess.call(["abidiff", "--no-added-syms", "--no-default-suppression", str(BASELINE), current.name])


if __name__ == "__main__":
    verb, library = sys.argv[1:]
    if verb != "record":
        sys.exit(check(library))
    BASELINE.write_text(describe(library))
