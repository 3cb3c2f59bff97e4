"""What the frameworks' tests share. The same tests run on the mock (tests/frameworks/python) and on a real GPU."""

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import vram

MIB = 1 << 20
SKIPPED = 77
MOCK = ctypes.CDLL(os.environ["VRAM_TEST_MOCK"]) if "VRAM_TEST_MOCK" in os.environ else None

on_mock = unittest.skipUnless(MOCK, "needs the mock")
on_gpu = unittest.skipIf(MOCK, "needs a real GPU")


def needs(name):
    return unittest.skipUnless(MOCK or importlib.util.find_spec(name), f"{name} is not installed")


def import_framework(name):
    """Beside a real GPU it may be missing, and the whole file is then skipped."""
    if not MOCK and not importlib.util.find_spec(name):
        print(f"{name} is not installed.")
        sys.exit(SKIPPED)
    return importlib.import_module(name)


def _run_body():
    os.environ.update(_settings)
    return _body()


def run_in_child(body, **settings):
    """A process has one allocator and one set of settings. Forking saves each test the framework's import."""
    global _body, _settings
    _body, _settings = body, settings
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_run_body).result(timeout=600)


def isolated(**settings):
    return lambda test: functools.wraps(test)(lambda self: run_in_child(lambda: test(self), **settings))


def count_synchronizations():
    """The calls that block the host, by any caller. Only the mock can count them."""
    calls = (b"cudaDeviceSynchronize", b"cudaFreeOneByte", b"cudaStreamSynchronize", b"cudaEventSynchronize", b"cudaFree")
    return sum(MOCK.mock_count_calls(call) for call in calls) if MOCK else 0


@contextlib.contextmanager
def allow_capture_invalidation():
    """The mock would abort."""
    ignore = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(lambda message: None)
    if MOCK:
        MOCK.mock_on_violation(ignore)
    yield
    if MOCK:
        MOCK.mock_on_violation(None)


def trim_until_graphs_are_destroyed():
    """Returns the reserved bytes. CUDA runs a graph's destructor later, on a thread of its own."""
    for _ in range(100):
        vram.trim()
        if not vram.stats()["reserved_bytes"]:
            break
        time.sleep(0.05)
    return vram.stats()["reserved_bytes"]


def print_measurement(text):
    """The GPU check hides the output of a test that passes."""
    print(text)
    with open(os.environ.get("VRAM_TEST_FIGURES", os.devnull), "a") as file:
        print(text, file=file)


def run_and_report(program):
    """Runs a whole program with a log and no preload. Returns its output, and the first device of the report."""
    with tempfile.TemporaryDirectory() as directory:
        script, log = Path(directory, "program.py"), Path(directory, "run.log")
        script.write_text(textwrap.dedent(program).lstrip())
        environment = {**os.environ, "VRAM_TRACE": "3", "VRAM_TRACE_FILE": str(log)}
        run = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=False)
        assert run.returncode == 0, run.stderr
        report = subprocess.check_output([os.environ["VRAM_TEST_TOOL"], "report", log, "--json"])
    return run.stdout + run.stderr, json.loads(report)["devices"][0]


class CommandTest(unittest.TestCase):
    """For tests that use the `vram` command as a user would, in an empty directory."""

    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.tool, self.python = os.environ["VRAM_TEST_TOOL"], sys.executable
        self.environment = {name: value for name, value in os.environ.items() if name != "LIBVRAM"}
        if MOCK:
            self.environment["LD_PRELOAD"] = os.environ["VRAM_TEST_RUNTIME_OVER_DRIVER"]

    def run_command(self, *command, status=0, **settings):
        """Returns stdout and stderr together. A `status` of None accepts any, and returns that instead."""
        run = subprocess.run([str(word) for word in command], cwd=self.directory, env={**self.environment, **settings},
                             stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, timeout=600)
        if status is None:
            return run.returncode
        self.assertEqual(run.returncode, status, run.stdout)
        return run.stdout

    def trace_program(self, program, *arguments, flags=(), launcher=(), **options):
        """Runs a path, or the text of a program, under `vram run`. The log is run.log."""
        if isinstance(program, str):
            (self.directory / "program.py").write_text(f"MIB = {MIB}" + textwrap.dedent(program))
            program = self.directory / "program.py"
        return self.run_command(self.tool, "run", "--trace-file", "run.log", *flags, "--", self.python, *launcher, program,
                                *arguments, **options)

    def read_json(self, command, *flags):
        return json.loads(subprocess.check_output([self.tool, command, "run.log", "--json", *flags], cwd=self.directory,
                                                  env=self.environment))

    def read_devices(self, *flags):
        return {device["device"]: device for device in self.read_json("report", *flags)["devices"]}

    def find_line(self, text, path=None):
        """Returns path:line for the one line that has `text`."""
        path = path or self.directory / "program.py"
        [number] = [number for number, line in enumerate(path.read_text().splitlines(), 1) if text in line]
        return f"{path}:{number}"

    def assert_leak(self, site, bytes_per_step=None, device=None):
        device = device or self.read_devices()["gpu:0"]
        growth = device["growth"] or device["floor"]  # with no steps
        self.assertEqual([owner["site"] for owner in growth["owners"]], [site], growth)
        if bytes_per_step:
            self.assertAlmostEqual(growth["bytes_per_step"], bytes_per_step, delta=bytes_per_step / 100)
        self.assertIn(Path(site).name, self.run_command(self.tool, "check", "run.log", status=1))


def main():
    result = unittest.main(verbosity=2, exit=False).result
    sys.exit(1 if not result.wasSuccessful() else SKIPPED if len(result.skipped) >= result.testsRun else 0)
