"""stubs.py DIRECTORY MOCK CALLS: fills DIRECTORY with every NVIDIA library that PyTorch and CuPy link.

They are made from the frameworks' own import lists. A function comes from MOCK (the mock runtime and driver) or from
CALLS (calls.c). Any other does nothing if it is listed here, and otherwise stops the process with its name.
"""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

DO_NOTHING = re.compile(r"cublas\w+|cudaFuncSetAttribute|cudaGraphUpload|cudaEventElapsedTime")
CHANGED_SINCE_CUDA_12 = {"cudaPointerGetAttributes"}  # calls.c has old_NAME

NVIDIA_LIBRARY = re.compile(r"lib(cu|nv|nccl)\w*\.so\.\d+")
NVIDIA_FUNCTION = re.compile(r"(__)?(cu|nv|nccl)[a-z]*[A-Z_]\w*")


def get_output(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def read_symbols(which: str, files: list[Path]) -> set[tuple[str, str]]:
    """Each as its name and its version, which may be empty."""
    words = get_output("nm", "--dynamic", "--no-sort", "--format=just-symbols", which, *files).split()
    split = (word.replace("@@", "@").partition("@") for word in words)
    return {(name, version) for name, _, version in split if NVIDIA_FUNCTION.fullmatch(name)}


def find_needed_libraries(files: list[Path]) -> dict[str, set[str]]:
    """With the symbol versions that each must have."""
    headers = get_output("objdump", "--private-headers", *files)
    needed: dict[str, set[str]] = {name: set() for name in re.findall(r"NEEDED +(\S+)", headers)}
    for name, lines in re.findall(r"required from (\S+):\n((?: +0x.*\n)+)", headers):
        needed.setdefault(name, set()).update(line.split()[-1] for line in lines.splitlines())
    return {name: versions for name, versions in needed.items() if NVIDIA_LIBRARY.fullmatch(name)}


def build_library(library: Path, source: str, versions: str, *dependencies: Path) -> None:
    script = library.with_suffix(".map")
    script.write_text(versions or "{ global: *; };")
    command = ["cc", "-shared", "-fPIC", "-O2", "-xc", "-", "-xnone", "-o", library, f"-Wl,-soname,{library.name}",
               f"-Wl,--version-script={script}", "-Wl,--no-as-needed", *dependencies]
    subprocess.run([str(word) for word in command], input=source, check=True, text=True)
    script.unlink()


def generate_stub(name: str) -> str:
    return f"int {name}(void) {{ return 0; }}" if DO_NOTHING.fullmatch(name) else f'STOP({name})'


STOP = r"""
#include <stdio.h>
#include <stdlib.h>
static void stop(const char *name) { fprintf(stderr, "mock: %s has no body: see tests/frameworks\n", name); abort(); }
#define STOP(name) void name(void) { stop(#name); }
"""


def generate_forwarder(name: str, soname: str) -> str:
    """A tail call, which leaves the arguments as they are."""
    if name in CHANGED_SINCE_CUDA_12:
        return f"void old_{name}(void); void {name}(void) {{ old_{name}(); }}"
    return (f'void new_{name}(void); __asm__(".symver new_{name}, {name}@{soname}");'
            f"void {name}(void) {{ new_{name}(); }}")


def main(directory: Path, mock: Path, calls: Path) -> None:
    packages = Path(sysconfig.get_path("platlib"))
    frameworks = [file for framework in ("torch", "cupy", "cupy_backends") for file in (packages / framework).rglob("*.so")]
    imported = read_symbols("--undefined-only", frameworks)
    in_mock = {name for name, _ in read_symbols("--defined-only", [mock])}
    defined = in_mock | {name for name, _ in read_symbols("--defined-only", [calls, *frameworks])}

    directory.mkdir(parents=True, exist_ok=True)
    for old in directory.iterdir():
        old.unlink()
    for name in (mock.name, "libcuda.so.1", calls.name):
        (directory / name).symlink_to(calls if name == calls.name else mock)

    # A definition with no version serves a reference to any, so one library can hold every stub.
    stubs = directory / "libstubs.so"
    build_library(stubs, STOP + "\n".join(generate_stub(name) for name in {name for name, _ in imported} - defined), "", calls)
    for soname, versions in find_needed_libraries(frameworks).items():
        if (directory / soname).exists():
            continue
        older = {name for name, version in imported if version == soname} & in_mock  # another major version's
        exports = f"global: {'; '.join(older)};" if older else ""
        build_library(directory / soname, "\n".join(generate_forwarder(name, mock.name) for name in older),
              "".join(f"{version} {{ {exports} }};" for version in versions), stubs, mock)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
