"""What the tool's tests share: running `vram`, and making real logs with the library on a simulated GPU.

Meson names the programs in TEST_VRAM, TEST_WORKLOAD and TEST_SOLVER.
"""

import contextlib
import csv
import json
import os
import pty
import resource
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
VRAM = os.path.abspath(os.environ["TEST_VRAM"])
DATA = Path(os.environ.get("VRAM_TEST_DATA", "/nonexistent")).resolve()

# Text that must stay text in every view.
HOSTILE = [b"</script><b>", b"=1+1", b"two\nlines", b"\x1b[31mred", b"bad\xff\xfeutf8", "c1\u009b2J\u202e".encode()]


def environment(**variables):
    """Only what a test asks for, whatever job or terminal the tests run in."""
    kept = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME", "TMPDIR") or "SAN_" in name}
    return {**kept, "COLUMNS": "120", **{name: str(value) for name, value in variables.items() if value is not None}}


def words(text):
    """The text with its wrapping and alignment undone."""
    return " ".join(text.split())


class Program:
    """A list of library calls for workload.c. Allocations return a block for `free`."""

    def __init__(self):
        self.script = []
        self.blocks = 0

    def call(self, *arguments):
        self.script += [word if isinstance(word, bytes) else str(word).encode() for word in arguments]

    def new_block(self, verb, *arguments, tag=None):
        self.blocks += 1
        if tag is not None:
            self.call("tag", tag)
        self.call(verb, self.blocks, *arguments)
        if tag is not None:
            self.call("untag")
        return self.blocks

    def allocate(self, size, line=1, file="app.c", tag=None, quiet=False):
        return self.new_block("try" if quiet else "allocate", size, file, line, tag=tag)

    def matrix(self, rows, cols, line=1, file="app.c", tag=None):
        return self.new_block("matrix", rows, cols, file, line, tag=tag)

    def free(self, *blocks):
        for block in blocks:
            self.call("free", block)

    def mark(self, name="step"):
        self.call("mark", name)

    def encoded(self):
        return b"".join(word + b"\0" for word in self.script)


def holding(*sizes):
    """A program that allocates these sizes, from lines 1, 2, ..., and keeps them."""
    program = Program()
    for line, size in enumerate(sizes, 1):
        program.allocate(size, line)
    return program


def with_a_gap():
    """Its true peak of 1 GiB comes while tracing is off. Trace it with VRAM_TRACE=None."""
    program = Program()
    for level, size in (2, MIB), (0, GIB), (2, MIB):
        program.call("level", level)
        program.free(program.allocate(size))
    return program


class ToolTest(unittest.TestCase):
    """Each test runs in an empty directory of its own."""

    maxDiff = None

    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)

    def write(self, name, content):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def trace(self, program, name="run.log", **variables):
        """Runs the program, by default at level 2 on a 16 GiB GPU, and returns its log's name."""
        (self.directory / name).parent.mkdir(exist_ok=True)
        result = subprocess.run(
            [os.path.abspath(os.environ["TEST_WORKLOAD"])],
            input=program.encoded(),
            env=environment(**{"VRAM_SIMULATE": "16G", "VRAM_TRACE": 2, "VRAM_TRACE_FILE": name, **variables}),
            cwd=self.directory,
            capture_output=True,
            check=False,
        )
        self.assertEqual(result.returncode, -signal.SIGABRT if b"abort" in program.script else 0, result.stderr)
        return name

    def vram(self, *arguments, status=0, env=None, **options):
        """Runs the tool and checks its exit status. Its output must be UTF-8."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.directory, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        command = [VRAM, *(os.fspath(word) for word in arguments)]
        result = subprocess.run(command, env=environment(**(env or {})), encoding="utf-8", check=False, **options)
        self.assertEqual(result.returncode, status, f"{result.stdout}\n{result.stderr}")
        return result

    def text(self, *arguments, **options):
        return words(self.vram(*arguments, **options).stdout)

    def json(self, *arguments, **options):
        return json.loads(self.vram(*arguments, "--json", **options).stdout)

    def device(self, *arguments):
        """The report of the only device."""
        (device,) = self.json("report", *arguments)["devices"]
        return device

    def get_error(self, *arguments, **options):
        """What the tool says as it exits with status 2."""
        return self.vram(*arguments, status=2, **options).stderr

    def on_terminal(self, *arguments, **variables):
        """What the tool shows when both its outputs are a terminal."""
        ours, theirs = pty.openpty()
        with subprocess.Popen(
            [VRAM, *arguments], stdout=theirs, stderr=theirs, cwd=self.directory, env=environment(**variables)
        ):
            os.close(theirs)
            return read_terminal(ours)

    def made(self, log, name="run.log"):
        """Writes a MadeLog, and returns its name."""
        return self.write(name, log.text())

    def trace_figures(self):
        """The known figures of each real trace."""
        with open(DATA / "traces/figures.tsv") as table:
            rows = list(csv.DictReader(table, delimiter="\t"))
        self.assertTrue(rows)
        return rows

    def assert_fields(self, actual, **expected):
        self.assertEqual({key: actual[key] for key in expected}, expected)


def read_terminal(descriptor):
    """All that is shown until the other side closes."""
    shown = b""
    with open(descriptor, "rb", buffering=0) as terminal:
        for _ in range(2):  # Linux can report the close ahead of the last output, which the next read then has
            with contextlib.suppress(OSError):
                while chunk := terminal.read(65536):
                    shown += chunk
    return shown.decode()


def main(needs_data=False):
    if needs_data and not (DATA / "logs").is_dir():
        print(f"skipped: no test data in {DATA}")
        sys.exit(77)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    unittest.main(verbosity=2)  # so that a skip shows its reason
