"""link_toolkit.py DIRECTORY: arranges the CUDA packages that pyproject.toml requires as a toolkit, and prints its path."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

PACKAGES = ("nvidia-cuda-runtime-cu12", "nvidia-cuda-nvcc-cu12", "nvidia-nvtx-cu12")


def main(toolkit: Path) -> None:
    shutil.rmtree(toolkit, ignore_errors=True)
    for package in PACKAGES:
        for file in metadata.files(package) or []:
            relative_parts = file.parts[2:]  # after nvidia/NAME
            if relative_parts[:1] == ("include",) and file.suffix in (".h", ".hpp") or file.name == "libcudart_static.a":
                link = toolkit.joinpath(*relative_parts)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(Path(file.locate()))
    print(toolkit)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
