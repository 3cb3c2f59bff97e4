"""For tests that build and run programs as a user would: in an empty directory, with none of the caller's settings."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["VRAM_TEST_BUILD"])
TOOLKIT = os.environ.get("VRAM_TEST_TOOLKIT", "")
TOOL = BUILD / "tools/vram/vram"
INCLUDE = f"-I{SOURCE}/include"
LINK_SHARED = [f"-L{BUILD}/src", f"-Wl,-rpath,{BUILD}/src", "-lvram"]

needs_cuda = unittest.skipUnless(TOOLKIT, "built without CUDA")
unsanitized = unittest.skipUnless(os.environ["VRAM_TEST_SANITIZE"] == "none", "the library is built with a sanitizer")


def needs(program):
    return unittest.skipUnless(shutil.which(program), f"{program} is not installed")


def line_of(path, text):
    """The site, as file:line, of the one line that has the text."""
    [number] = [n for n, line in enumerate(Path(path).read_text().splitlines(), 1) if text in line]
    return f"{Path(path).name}:{number}"


class ProgramTest(unittest.TestCase):
    def setUp(self):
        self.directory = Path(tempfile.mkdtemp(prefix="vram-test-"))
        self.addCleanup(shutil.rmtree, self.directory)

    def call(self, *command, status=0, **settings):
        """Runs the command, checks its exit status, and gives its stdout and stderr together."""
        ours = ("VRAM_", "MOCK_", "CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "DESTDIR", "GIT_")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        environment.update({name: str(value) for name, value in settings.items()})
        words = [str(word) for word in command]
        result = subprocess.run(words, cwd=self.directory, env=environment, stdin=subprocess.DEVNULL, check=False,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        self.assertEqual(result.returncode, status, f"{shlex.join(words)}\n{result.stdout}")
        return result.stdout

    def trace(self, *command, status=0, **settings):
        """As call, with a log at level 2 in run.log."""
        return self.call(*command, status=status, VRAM_TRACE=2, VRAM_TRACE_FILE="run.log", **settings)

    def first_device(self, tool=TOOL):
        """What the tool reads in run.log."""
        return json.loads(self.call(tool, "report", "run.log", "--json"))["devices"][0]


class InstalledTest(ProgramTest):
    """Starts with this build installed, in a place that it was not configured for."""

    def setUp(self):
        super().setUp()
        self.install(BUILD)

    def install(self, build):
        root = self.directory / "root"
        shutil.rmtree(root, ignore_errors=True)
        self.call("meson", "install", "-C", build, "--no-rebuild", "--destdir", root)
        self.use_installation(root)

    def use_installation(self, root):
        [self.tool] = root.glob("**/bin/vram")
        [static_library] = root.glob("**/libvram.a")
        self.prefix, self.libdir = self.tool.parents[1], static_library.parent

    def pkg_config(self, *arguments):
        flags = self.call("pkg-config", "--cflags", "--libs", *arguments, PKG_CONFIG_PATH=self.libdir / "pkgconfig")
        return shlex.split(flags)

    def build_with_cmake(self, text):
        (self.directory / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.13)\n{text}\n")
        self.call("cmake", "-GNinja", f"-DCMAKE_PREFIX_PATH={self.prefix}", "-DCMAKE_BUILD_TYPE=Debug", ".")
        self.call("ninja")


def main():
    unittest.main(verbosity=2)
