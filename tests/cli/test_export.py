"""`vram export`, and how the tool treats its output files."""

import csv
import io
import json
import os
import resource
import signal
import subprocess
import time

from harness import GIB, HOSTILE, MIB, VRAM, Program, ToolTest, environment, holding, main
from made_logs import MadeLog, behind_a_wrapper, with_a_leaking_library

FORMATS = ("csv", "jsonl", "perfetto")


class Formats(ToolTest):
    def setUp(self):
        super().setUp()
        program = Program()
        first = program.matrix(512, 512, 7, tag="weights")
        program.mark()
        second = program.allocate(3 * MIB, 8)
        program.free(first, second)
        program.allocate(99 * GIB, 9)
        self.log = self.trace(program, VRAM_LIMIT="64M", VRAM_GROWTH="off")

    def rows(self, *arguments):
        return list(csv.DictReader(io.StringIO(self.vram("export", *arguments, "--to", "csv").stdout)))

    def records(self, *arguments):
        return [json.loads(line) for line in self.vram("export", *arguments, "--to", "jsonl").stdout.split("\n")[:-1]]

    def trace_events(self, *arguments):
        return json.loads(self.vram("export", *arguments, "--to", "perfetto").stdout)["traceEvents"]

    def test_csv_has_every_event_with_live_bytes(self):
        rows = self.rows(self.log)
        self.assertEqual(
            [(row["event"], row["live_bytes"]) for row in rows],
            [("reserve", "0"), ("allocate", str(MIB)), ("mark", ""), ("allocate", str(4 * MIB))]
            + [("free", str(3 * MIB)), ("free", "0"), ("failure", "0")],
        )
        self.assert_fields(rows[1], bytes=str(MIB), rows="512", type="float", tag="weights", site="app.c:7")
        self.assert_fields(rows[4], address=rows[1]["address"], tag="weights")
        self.assert_fields(rows[6], bytes=str(99 * GIB), cause="limit", address="")

    def test_json_lines_say_the_same_as_csv(self):
        self.assertEqual(
            [{key: str(value) for key, value in record.items()} for record in self.records(self.log)],
            [{key: value for key, value in row.items() if value} for row in self.rows(self.log)],
        )

    def test_free_gets_the_size_that_its_log_leaves_out(self):
        records = self.records(self.write("plain.trace", "a 1 640\nf 1\nf 2\n"))
        self.assertEqual([record.get("bytes") for record in records], [640, 640, None])

    def test_filters_apply(self):
        events = [record["event"] for record in self.records(self.log, "--tag", "weights")]
        self.assertEqual((events.count("allocate"), events.count("free")), (1, 1))

    def test_perfetto_has_counters_lifetimes_and_instants(self):
        events = self.trace_events(self.log, self.write("plain.trace", "a 1 5\nf 1\n"))
        self.assertEqual([event["pid"] for event in events if event["ph"] == "M"], [1, 2])
        self.assertEqual(max(event["args"]["live"] for event in events if event["ph"] == "C"), 4 * MIB)
        self.assertEqual([event["name"] for event in events if event["ph"] == "i"], ["step", "out of memory"])
        begun, ended = ([(e["cat"], e["id"], e["name"]) for e in events if e["ph"] == phase] for phase in "be")
        self.assertEqual((len(set(begun)), begun), (3, ended))
        for pid in (1, 2):
            times = [event["ts"] for event in events if event["pid"] == pid]
            self.assertEqual(times, sorted(times))
            self.assertLess(times[0], times[-1])

    def test_no_slice_is_left_open_across_a_gap(self):
        program = Program()
        program.call("level", 2)
        kept, freed_unseen = program.allocate(MIB), program.allocate(MIB)
        program.call("level", 0)
        program.free(freed_unseen)
        program.call("level", 2)
        program.free(kept)
        for log in self.trace(program, VRAM_TRACE=None), self.write("lost.trace", "a 1 5\na 1 7\nf 1\n"):
            begun, ended = ([e["id"] for e in self.trace_events(log) if e["ph"] == phase] for phase in "be")
            self.assertCountEqual(begun, ended)

    def test_hostile_tags_stay_text(self):
        tags = HOSTILE + [b"+1", b"-1", b"@SUM(A1)", b" =1", b"\t=1", b'a,"b"', b"a;=1"]
        program = Program()
        for tag in tags:
            program.allocate(1, 1, tag, tag=tag)
            program.mark(tag)
        log = self.trace(program)

        self.assertEqual(
            [row["tag"] for row in self.rows(log) if row["event"] == "mark"],
            ["</script><b>", "'=1+1", r"two\x0Alines", r"\x1B[31mred", r"bad\xFF\xFEutf8", r"c1\xC2\x9B2J\xE2\x80\xAE"]
            + ["'+1", "'-1", "'@SUM(A1)", "' =1", r"\x09=1", 'a,"b"', "a;'=1"],
        )
        texts = [r"bad\xFF\xFEutf8" if b"\xff" in tag else tag.decode() for tag in tags]
        self.assertEqual([record["tag"] for record in self.records(log) if record["event"] == "mark"], texts)
        self.assertEqual([event["name"] for event in self.trace_events(log) if event["ph"] == "b"], texts)
        for name in FORMATS:
            self.assertNotRegex(self.vram("export", log, "--to", name).stdout, "[\x1b\x9b\u202e]")


class OutputFiles(ToolTest):
    def setUp(self):
        super().setUp()
        self.log = self.trace(holding(*[MIB] * 200), "logs/run.log")
        self.write("old.csv", "precious")

    def assert_nothing_changed(self):
        self.assertEqual(sorted(os.listdir(self.directory)), ["logs", "old.csv"])
        self.assertEqual((self.directory / "old.csv").read_text(), "precious")

    def test_file_has_what_standard_output_would(self):
        self.vram("export", self.log, "-o", "old.csv")
        self.assertEqual((self.directory / "old.csv").read_text(), self.vram("export", self.log, "--to=csv").stdout)
        self.assertIn("--to", self.get_error("export", self.log, "-o", "what.txt"))

    def test_link_and_a_mode_are_kept(self):
        (self.directory / "old.csv").chmod(0o640)
        (self.directory / "link.csv").symlink_to("old.csv")
        self.vram("export", self.log, "-o", "link.csv")
        self.assertTrue((self.directory / "link.csv").is_symlink())
        self.assertEqual((self.directory / "old.csv").stat().st_mode & 0o777, 0o640)
        self.assertTrue((self.directory / "old.csv").read_text().startswith("event,"))

    def test_input_is_never_overwritten(self):
        log = self.directory / self.log
        before = log.read_bytes()
        (self.directory / "link").symlink_to(self.log)
        for source, target in ((self.log, self.log), (self.log, "link"), ("logs", f"./{self.log}"), ("-", self.log)):
            with log.open() as stdin:
                self.assertIn("overwrite", self.get_error("export", source, "--to=csv", "-o", target, stdin=stdin))
        with log.open("a") as stdout:
            self.assertIn("overwrite", self.get_error("export", self.log, "--to=csv", stdout=stdout))
        self.assertEqual((log.read_bytes(), os.listdir(log.parent)), (before, ["run.log"]))

    def test_output_in_the_directory_being_read_is_not_read(self):
        self.assertEqual(self.vram("export", "logs", "-o", "logs/all.csv").stderr, "")

    def test_bad_input_leaves_the_old_file(self):
        self.get_error("export", self.log, "absent.log", "-o", "old.csv")
        self.assertIn("No such file", self.get_error("export", self.log, "-o", "absent/new.csv"))
        self.assert_nothing_changed()

    def test_full_disk_leaves_the_old_file(self):
        def allow_only_small_files():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

        output = self.get_error("export", self.log, "-o", "old.csv", preexec_fn=allow_only_small_files)
        self.assertIn("cannot write old.csv: File too large", output)
        self.assert_nothing_changed()

    def test_interruption_leaves_the_old_file(self):
        command = [VRAM, "export", "-", "-o", "old.csv"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=self.directory, env=environment()) as tool:
            while len(os.listdir(self.directory)) == 2 and tool.poll() is None:
                time.sleep(0.01)
            tool.terminate()
            self.assertEqual(tool.wait(), -signal.SIGTERM)
        self.assert_nothing_changed()


class Folded(ToolTest):
    def folded(self, *logs):
        return self.vram("export", *logs, "--to", "folded").stdout.splitlines()

    def test_each_stack_at_the_peak_is_a_line(self):
        self.assertEqual(
            self.folded(self.made(behind_a_wrapper())),
            [
                f"main /src/main.c:10;load_mesh /src/mesh.c:20;gpu_alloc /src/util.c:7 {6 * MIB}",
                f"main /src/main.c:11;solve /src/solver.c:30;gpu_alloc /src/util.c:7 {3 * MIB}",
                f"main /src/main.c:11;solve /src/solver.c:31;halo /src/mesh.c:40;gpu_alloc /src/util.c:7 {MIB}",
            ],
        )

    def test_real_stack_starts_at_main(self):
        program = Program()
        program.new_block("wrapped", MIB, tag="mine")
        (line,) = self.folded(self.trace(program, VRAM_TRACE=3))
        self.assertRegex(line, rf"^main .*;call_the_wrapper [^;]*;my_wrapper [^;]*;\[mine\] {MIB}$")

    def test_no_text_can_forge_a_frame_or_a_line(self):
        program = Program()
        program.allocate(100, file="a;b.c", tag="x 5\ny;z")
        program.allocate(100, file="a;b.c", tag="x 5\ny;z")
        self.assertEqual(self.folded(self.trace(program)), [r"a\x3Bb.c:1;[x 5\x0Ay\x3Bz] 200"])

    def test_several_devices_are_roots_and_a_log_of_sizes_gives_those(self):
        logs = [self.write(f"t{size}", f"a 1 {size}\n") for size in (640, 4096)]
        self.assertEqual(self.folded(*logs), ["run 1 gpu:0;640 bytes 640", "run 2 gpu:0;4,096 bytes 4096"])


class NewerEvents(ToolTest):
    def test_trims_untracked_samples_and_kinds_are_rows(self):
        log = MadeLog()
        log.outside(500, 100)
        log.allocate(MIB, keys="; Kind = array")
        log.add("libvram trim; DeviceId = 0")
        lines = self.vram("export", self.made(log), "--to=jsonl").stdout.splitlines()
        self.assertEqual(
            [(row["event"], row.get("bytes"), row.get("kind"), "address" in row) for row in map(json.loads, lines)],
            [("outside", 600 * MIB, None, False), ("allocate", MIB, "array", True), ("trim", None, None, False)],
        )
        trace = self.vram("export", self.made(with_a_leaking_library()), "--to=perfetto").stdout
        samples = [event["args"] for event in json.loads(trace)["traceEvents"] if "outside" in event.get("args", {})]
        self.assertEqual(samples[-1], {"outside": 38500 * MIB})


if __name__ == "__main__":
    main()
