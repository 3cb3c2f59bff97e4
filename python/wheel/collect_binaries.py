"""collect_binaries.py PREFIX TOOL LIBRARY PRELOAD SITECUSTOMIZE: lays out a prefix that needs no system package."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

C_RUNTIME = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s)\.so\.\d+")


def copy_binary(source: str, destination: Path, search_path: str) -> None:
    """An RPATH, unlike a RUNPATH, wins over LD_LIBRARY_PATH."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "--strip-debug", "-o", destination, source], check=True)
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", search_path, destination], check=True)
    destination.chmod(0o755)


def main(prefix: Path, tool: str, library: str, preload: str, sitecustomize: str) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    copy_binary(library, prefix / "lib/libvram.so.0", "$ORIGIN")
    copy_binary(preload, prefix / "lib/libvram_preload.so", "$ORIGIN")
    copy_binary(tool, prefix / "bin/vram", "$ORIGIN/../lib/tool")
    for name, path in re.findall(r"(\S+) => (/.*) \(0x", subprocess.check_output(["ldd", tool], text=True)):
        if not C_RUNTIME.fullmatch(name):
            copy_binary(path, prefix / "lib/tool" / name, "$ORIGIN")
    (prefix / "lib/vram/startup").mkdir(parents=True)
    shutil.copy(sitecustomize, prefix / "lib/vram/startup")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
