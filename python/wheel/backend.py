"""The build backend: meson-python, whose wheel is then tagged for every Python 3, as it has no extension module."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import mesonpy  # type: ignore[import]

build_sdist = mesonpy.build_sdist
get_requires_for_build_sdist = mesonpy.get_requires_for_build_sdist
get_requires_for_build_wheel = mesonpy.get_requires_for_build_wheel


def build_wheel(wheel_directory: str, *arguments: Any, **options: Any) -> str:
    """Returns the wheel's file name."""
    path = Path(wheel_directory, mesonpy.build_wheel(wheel_directory, *arguments, **options))
    command = [sys.executable, "-m", "wheel", "tags", "--remove", "--python-tag=py3", "--abi-tag=none", str(path)]
    return subprocess.check_output(command, text=True).strip()
