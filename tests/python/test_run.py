"""`vram run` on Python programs that use the mock driver and no framework: frames, start-up and the limit."""

import json
import os
import re
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from programs import BUILD, TOOL, ProgramTest, main, unsanitized

PROGRAM = Path(__file__).with_name("allocate.py")
SUPPORTED_VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
UNSUPPORTED_VERSION = "3.9"


def find_interpreter(version):
    """`tools/dev frameworks` installs those that are missing."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "libvram")
    for path in (cache / f"python{version}/bin/python{version}", shutil.which(f"python{version}")):
        if path and os.path.exists(path) and subprocess.run([path, "-V"], capture_output=True, check=False).returncode == 0:
            return path
    raise unittest.SkipTest(f"Python {version} is not installed")


def unescape(text):
    return os.fsdecode(re.sub(rb"\\x(\w\w)", lambda match: bytes([int(match[1], 16)]), text))


@unsanitized
class PythonRun(ProgramTest):
    def run_traced(self, *command, flags=(), status=0, **settings):
        return self.call(TOOL, "run", "--trace-file", "run.log", *flags, "--", *command, status=status,
                         LD_LIBRARY_PATH=BUILD / "tests/mock_cuda", **settings)

    def read_allocations(self):
        """Maps each size to its site and its Python frames."""
        lines = re.findall(rb"^Allocated .*; Bytes = (\d+);.* Site = (.*); Stack = (.*)", (self.directory / "run.log").read_bytes(),
                           re.M)
        return {size.decode(): (unescape(site), [unescape(frame) for frame in stack.split(b" | ") if b"+0x" not in frame])
                for size, site, stack in lines}


class Frames(PythonRun):
    def check_frames(self, version):
        output = self.run_traced(find_interpreter(version), PROGRAM)
        expected_stacks, allocations = json.loads(output.splitlines()[0]), self.read_allocations()
        self.assertEqual(allocations.keys(), expected_stacks.keys())
        for size, expected in expected_stacks.items():
            site, frames = allocations[size]
            self.assertEqual(frames[:8], expected[:8])
            self.assertEqual(f"allocate {site}", expected[0])
            outer_frames = dict.fromkeys(frame for frame in expected[8:512] if frame not in expected[:8])
            self.assertEqual(frames[8:], [frame for frame in outer_frames if str(PROGRAM) in frame])

    def test_frames_match_pythons_own_traceback(self):
        for version in SUPPORTED_VERSIONS:
            with self.subTest(version):
                self.check_frames(version)

    def test_unsupported_version_gets_native_frames_and_one_note(self):
        output = self.run_traced(find_interpreter(UNSUPPORTED_VERSION), PROGRAM)
        self.assertEqual(output.count(f"only native frames in Python {UNSUPPORTED_VERSION}"), 1)
        self.assertEqual({tuple(frames) for _, frames in self.read_allocations().values()}, {()})

    def test_site_is_the_programs_line_and_not_a_packages(self):
        package = self.directory / "site-packages"
        package.mkdir()
        shutil.copy(PROGRAM, package)
        (self.directory / "train.py").write_text("import allocate\nallocate.recurse(40)\n")
        self.run_traced(sys.executable, "train.py", PYTHONPATH=package)
        site, frames = list(self.read_allocations().values())[-1]
        self.assertEqual((site, len(frames), frames[-1]), (f"{self.directory}/train.py:2", 9, f"<module> {site}"))


class Startup(PythonRun):
    def test_python_is_detected_behind_launchers_and_scripts(self):
        scripts = {"entry_point": f"#!{sys.executable}\n{PROGRAM.read_text()}",
                   "job": f"#!/bin/sh\nPYTHONPATH=. exec {sys.executable} -I {PROGRAM}\n"}
        for name, text in scripts.items():
            (self.directory / name).write_text(text)
            (self.directory / name).chmod(0o755)
        for command in (["env", "entry_point"], ["./job"], ["sh", "-c", f"cd .; {sys.executable} {PROGRAM}"]):
            with self.subTest(command):
                self.run_traced(*command, PATH=f"{os.environ['PATH']}:{self.directory}")
                self.assertIn("allocate ", self.read_allocations()["1000"][1][0])

    def test_other_programs_are_not_preloaded(self):
        output = self.run_traced("sh", "-c", 'echo "[$LD_PRELOAD]" /opt/python-tools/solver', status=2)
        self.assertIn("[] ", output)

    def test_programs_own_sitecustomize_runs_and_sys_path_is_unchanged(self):
        (self.directory / "sitecustomize.py").write_text("ORIGIN = 'the program'")
        program = "import sys; print(sys.modules['sitecustomize'].ORIGIN, sys.path)"
        expected = self.call(sys.executable, "-c", program, PYTHONPATH=self.directory)
        self.assertIn(expected, self.run_traced(sys.executable, "-c", program, PYTHONPATH=self.directory, status=2))

    def test_unknown_framework_version_still_imports(self):
        (self.directory / "cupy.py").write_text("VALUE = 42")
        output = self.run_traced(sys.executable, "-c", "import cupy; print(cupy.VALUE, type(cupy.__loader__))", status=2)
        self.assertRegex(output, "(?s)cannot trace this version of cupy.*42 .*SourceFileLoader")

    def test_limit_applies_without_the_preload_flag(self):
        output = self.run_traced(sys.executable, PROGRAM, flags=("--limit", "16K"), status=1)
        self.assertIn("gpu:0 is out of memory", output)

    def test_out_of_memory_report_sums_the_stacks_of_a_line(self):
        (self.directory / "train.py").write_text("import allocate\nwhile True: allocate.allocate()\n")
        output = self.run_traced(sys.executable, "train.py", flags=("--limit", "2M"), status=1, PYTHONPATH=PROGRAM.parent)
        self.assertEqual(len(re.findall(r"^vram: .* blocks? from ", output, re.M)), 1)
        self.assertNotIn("build with -g", output)


class NativeLibraries(PythonRun):
    """A library that leaks, under the file names of others."""

    def trace_library(self, path):
        (self.directory / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(BUILD / "tests/preload/libmesh.so", self.directory / path)
        program = f"import ctypes\nfor _ in range(30): ctypes.CDLL('./{path}').mesh_refine()\n"
        (self.directory / "train.py").write_text(program)
        self.call(TOOL, "run", "--trace-file", "run.log", "--", sys.executable, "train.py",
                  LD_LIBRARY_PATH=f"{BUILD}/tests/mock_cuda:{BUILD}/tests/preload")

    def read_gpu(self, *flags):
        return json.loads(self.call(TOOL, "report", "run.log", "--json", *flags))["devices"][0]

    def test_nvidia_libraries_own_their_memory_and_an_extension_has_the_python_line(self):
        for path, site in ("libnccl.so.2", "libnccl"), ("libcublasLt.so.13", "libcublas"), ("mesh.so", "train.py:2"):
            with self.subTest(path):
                self.trace_library(path)
                [by_site], [by_module] = (self.read_gpu("--by", key)["at_end"]["owners"] for key in ("site", "module"))
                self.assertEqual((Path(by_site["site"]).name, Path(by_module["module"]).name), (site, path))

    def test_segments_of_jax_get_no_leak_result(self):
        self.trace_library("jax_plugins/xla_cuda12/xla_cuda_plugin.so")
        gpu = self.read_gpu()
        self.assertEqual((gpu["growth_status"], gpu["leaked_bytes"]), ("unknown", None))


if __name__ == "__main__":
    main()
