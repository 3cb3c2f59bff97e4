"""Names for frames: from the binary that ran, and from a log that `vram resolve` has written them into."""

import functools
import gzip
import os
import re
import resource
import shutil
import subprocess
import time
import unittest
from pathlib import Path

from reading import FORMATS, Reading, read
from writing import WRITE_LOG, LibraryTest, finish

needs_libdw = unittest.skipUnless(os.environ["HAVE_LIBDW"] == "true", "the tool was built without libdw")


def get_location_pattern(comment):
    lines = Path(__file__).with_name("write_log.c").read_text().splitlines()
    return f"write_log.c:{1 + next(i for i, line in enumerate(lines) if comment in line)}$"


def without_lines(kind, text):
    return re.sub(f"(?m)^libvram {kind};.*\n", "", text)


def as_older_log(text):
    return re.sub(r"; (PidStart|Lines) = \d+", "", without_lines("module", text))


class SymbolTest(LibraryTest):
    """Runs a copy of the program, which the test may then change."""

    def setUp(self):
        super().setUp()
        (self.directory / "bin").mkdir()
        self.program = Path(shutil.copy2(WRITE_LOG, self.directory / "bin/solver"))
        self.libraries = Path(WRITE_LOG).parents[2] / "src"

    def environment(self, settings):
        return super().environment({"TRACE": "3", **settings}) | {"LD_LIBRARY_PATH": str(self.libraries)}

    def run_copy(self, *actions, **settings):
        return self.write_log(*actions, program=self.program, **settings)

    def rebuild(self, log):
        """Another build, with the same code and the same date."""
        build_id = bytes.fromhex(re.search(r"solver; BuildId = (\w+)", log.read_text())[1])
        self.program.write_bytes(self.program.read_bytes().replace(build_id, build_id[::-1]))
        shutil.copystat(WRITE_LOG, self.program)


@needs_libdw
class FromTheBinary(SymbolTest):
    def test_inlined_frames_are_expanded(self):
        block = Reading(self.run_copy("stack")).get_events("allocate")[0]
        self.assertRegex(block["site"], "^[^ ]*" + get_location_pattern("the inner line"))
        self.assertRegex(block["stack"][0], "^inlined_helper .*" + get_location_pattern("the inner line"))
        self.assertRegex(block["stack"][1], "^outer_function .*" + get_location_pattern("the outer line"))
        self.assertEqual((block["function"], block["module"]), ("inlined_helper", str(self.program.resolve())))

    def test_site_with_no_stack(self):
        block = Reading(self.run_copy("stack", TRACE="2")).get_events("allocate")[0]
        self.assertRegex(block["site"], get_location_pattern("the inner line"))

    def test_binary_with_no_debug_information_still_names_its_functions(self):
        subprocess.run(["strip", "--strip-debug", self.program], check=True)
        self.assertRegex(Reading(self.run_copy("stack")).get_events("allocate")[0]["site"], r"^outer_function .*solver\+0x\w+$")

    def test_separate_debug_file_is_found_by_gnu_debuglink(self):
        debug_file = self.program.with_suffix(".debug")
        subprocess.run(["objcopy", "--only-keep-debug", self.program, debug_file], check=True)
        subprocess.run(["objcopy", "--strip-all", f"--add-gnu-debuglink={debug_file}", self.program], check=True)
        log = self.run_copy("stack")
        self.assertRegex(Reading(log).get_events("allocate")[0]["site"], get_location_pattern("the inner line"))
        (debug_file.parent / ".debug").mkdir()
        debug_file = debug_file.rename(debug_file.parent / ".debug" / debug_file.name)
        self.assertEqual(Reading(log).get_events("allocate")[0]["function"], "inlined_helper")
        debug_file.write_bytes(debug_file.read_bytes() + b"of another build")
        self.assertRegex(Reading(log).get_events("allocate")[0]["site"], r"solver\+0x\w+$")

    def test_build_id_decides_and_not_the_date(self):
        log = self.run_copy("stack")
        os.utime(self.program, (time.time() + 5,) * 2)
        self.assertRegex(Reading(log).get_events("allocate")[0]["site"], get_location_pattern("the inner line"))
        self.rebuild(log)
        reading = Reading(log)
        self.assertRegex(reading.get_events("allocate")[0]["site"], r"^\S*solver\+0x\w+$")
        self.assertIn("solver is another build than the one that ran", reading.notes)

    def test_later_module_line_holds_for_the_frames_after_it(self):
        lines = self.run_copy("stack", "stack").read_text().splitlines(keepends=True)
        module = next(line for line in lines if line.startswith("libvram module") and "solver;" in line)
        second = max(i for i, line in enumerate(lines) if line.startswith("Allocating"))
        lines.insert(second, module.replace("BuildId = ", "BuildId = 00"))
        self.assertEqual(["+0x" in event["site"] for event in read("".join(lines)).get_events("allocate")], [False, True])

    def test_lost_module_line_leaves_offsets(self):
        text = without_lines("module", self.run_copy("stack").read_text())
        self.assertRegex(read(text).get_events("allocate")[0]["site"], r"solver\+0x\w+$")

    def test_older_log_goes_by_the_date(self):
        text = as_older_log(self.run_copy("stack").read_text()).encode()

        def site():
            return Reading("-", stdin=text).get_events("allocate")[0]["site"]

        self.assertRegex(site(), get_location_pattern("the inner line"))
        os.utime(self.program, (time.time() + 5,) * 2)
        self.assertRegex(site(), r"solver\+0x\w+$")
        self.program.write_text("no program")
        os.utime(self.program, (0, 0))
        self.assertRegex(site(), r"solver\+0x\w+$")


@needs_libdw
class Resolved(SymbolTest):
    def resolve(self, *paths, status=0, **options):
        command = [os.environ["VRAM"], "resolve", *paths]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stdout + done.stderr

    def files(self):
        return {path.name: path.read_bytes() for path in self.directory.iterdir() if path.is_file()}

    def assert_outlives_binary(self, *logs):
        def everything():
            readings = [Reading(log) for log in logs]
            return [(r.error, r.notes, r.processes, [r.get_content(p) for p in range(len(r.processes))]) for r in readings]

        before = everything()
        self.assertIn("inlined_helper", str(before))
        self.assertRegex(self.resolve(self.directory), r"named \d+ frames")
        once = self.files()
        self.assertNotRegex(self.resolve(self.directory), r"named \d")
        self.assertEqual(self.files(), once)
        self.program.unlink()
        self.assertEqual(everything(), before)

    def test_it_only_adds_symbol_lines(self):
        log = self.run_copy("stack", "sample")
        log.chmod(0o640)
        text, before = log.read_text(), log.stat()
        self.assert_outlives_binary(log)
        self.assertEqual(without_lines("symbol", log.read_text()), text)
        self.assertEqual((log.stat().st_mode, log.stat().st_mtime_ns), (before.st_mode, before.st_mtime_ns))
        self.assertEqual(list(self.files()), ["run.log"])

    def test_each_rotated_file_gets_its_own_symbols(self):
        log = self.run_copy(*["stack"] * 400, TRACE_MAX="64K")
        self.assert_outlives_binary(log, self.directory / "run.log.1")
        joined = read((self.directory / "run.log.1").read_bytes() + log.read_bytes())
        self.assertEqual(joined.get_content(), Reading(log).get_content())

    def test_gzip_stays_gzip(self):
        log = self.run_copy("stack")
        packed = self.write("run.log.gz", gzip.compress(log.read_bytes()))
        log.unlink()
        self.assert_outlives_binary(packed)
        self.assertIn(b"libvram symbol", gzip.decompress(packed.read_bytes()))

    def test_killed_jobs_buffer_file(self):
        self.assert_outlives_binary(self.run_copy("1000", "stack", "kill"))

    def test_buffer_file_that_comes_back_afterwards(self):
        log = self.write("run.log", gzip.decompress((FORMATS / "v1_killed.log.gz").read_bytes()))
        first, rest = log.read_text().split("\n", 1)
        shutil.copy(FORMATS / "v1_killed.log.buf", self.directory / "run.log.buf")
        whole = Reading(log).get_content()
        log.write_text(f"{first}\n" + f"libvram symbol; Frame = app+0x1; Function = {'f' * 9000}\n" * 2 + rest)
        self.assertEqual(Reading(log).get_content(), whole)

    def test_through_a_link(self):
        (self.directory / "latest").symlink_to(self.run_copy("stack"))
        self.assert_outlives_binary(self.directory / "run.log")
        self.assertTrue((self.directory / "latest").is_symlink())

    def test_labelled_runs_and_logs_with_no_build_ids(self):
        texts = [self.run_copy("stack", TRACE_FILE="").decode() for _ in range(2)]
        pairs = zip(*map(str.splitlines, texts))
        labelled = "".join(f"w{i} | {line}\n" for pair in pairs for i, line in enumerate(pair))
        self.assert_outlives_binary(self.write("job.out", labelled), self.write("old.log", as_older_log(texts[0])))

    def test_another_build_is_not_written_in(self):
        log = self.run_copy("stack")
        self.rebuild(log)
        self.assertIn("another build", self.resolve(log))
        self.assertNotIn("inlined_helper", log.read_text())

    def test_running_job_is_left_alone(self):
        for actions in (["stack"], ["stack", "shutdown"]):
            job = self.start_job(*actions)
            self.assertIn("still running", self.resolve(self.directory, status=2))
            self.assertNotIn("libvram symbol", (self.directory / "run.log").read_text())
            finish(job)
            self.resolve(self.directory)

    def test_output_that_may_go_on_is_left_alone(self):
        text = self.run_copy("stack", TRACE_FILE="").decode()
        with open(self.write("job.out", text), "a") as script:
            self.assertIn("may still be writing", self.resolve(self.directory, status=2))
            script.write("done\n")
        with open(self.directory / "job.out"):
            self.resolve(self.directory)
        self.assertEqual(without_lines("symbol", (self.directory / "job.out").read_text()), text + "done\n")

        elsewhere = without_lines("end", text).replace("; Host = ", "; Host = not-")
        self.assertIn("--ended", self.resolve(self.write("job.out", elsewhere), status=2))
        self.assertRegex(self.resolve(self.write("job.out.gz", gzip.compress(elsewhere.encode()))), r"named \d")

    def test_failure_loses_nothing(self):
        text = self.run_copy("stack", "200").read_bytes()
        before = self.files()
        limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (9000, 9000))
        self.assertIn("File too large", self.resolve(self.directory, status=2, preexec_fn=limit))
        self.assertEqual(self.files(), before)
        for content, part in ((gzip.compress(text)[:-200], "a part of it is missing"),
                              (text.decode().encode("utf-16"), "UTF-16"), (b"hello\n", "not a log")):
            log = self.write("run.log", content)
            self.assertIn(part, self.resolve(log, status=2))
            self.assertEqual(self.files(), {"run.log": content})
        self.assertIn("it is no file", self.resolve("-", status=2, input=text.decode()))


if __name__ == "__main__":
    unittest.main()
