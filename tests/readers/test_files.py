"""Paths, directories, and inputs that are no logs."""

import bz2
import gzip
import lzma
import pickle
import random
import shutil
import unittest

from reading import FORMATS, ReaderTest, Reading, read, sample


class Rejections(ReaderTest):
    def test_each_error_names_its_cause(self):
        header = sample("v1_level1.log").split("\n")[0] + "\n"
        cases = [
            (b"", "it is empty"),
            (gzip.compress(b""), "it is empty"),
            ("hello\nAllocating matrices\n", "no events in its 2 lines. Most likely tracing was off"),
            (header, "it is a log, but it has no events"),
            ("Thread,Time,Action,Pointer,Size,Stream\n", "it is a log, but it has no events"),
            (random.Random(1).randbytes(5000), "binary data"),
            (b"\0" * 5000, "binary data"),
            (lzma.compress(b"a 1 5\n"), "xz -dc"),
            (b"\x7fELF\2\1\1", "it is a program"),
            (b"PK\3\4\x14\0", "save the sheet as CSV"),
            (b"\x1f\x8b\x08\0" + b"\xff" * 50, "gzip data is corrupt"),
            ((FORMATS / "v1_killed.log.buf").read_bytes(), "buffer file"),
            ("a 1 5\n" + "x" * (1 << 20) + "\n", "line 2 is longer than the limit of 1 MiB"),
            ("[1,0]<stdout>:" + ("x" * 9999 + "[1,1]<stdout>:\n[1,0]<stdout>:") * 110, "limit of 1 MiB"),
        ]
        for content, part in cases:
            with self.subTest(part):
                self.assert_rejected(Reading(self.write("input", content)), "input: ", part)

    def test_unsupported_format_is_named_with_a_suggestion(self):
        cases = [
            ('{"schemaVersion": 1, "traceEvents": [' + '{"ph": "i"},' * 100000 + "{}]}", "profiler", "_dump_snapshot"),
            ('{"segments": [], "device_traces": [[]]}', "saved as JSON", "_dump_snapshot"),
            ("[7][10:00:00:000100][info  ] ----- RMM LOG BEGIN [PTDS DISABLED] -----\n", "debug log", "logging=True"),
            ("loading\n" * 20000 + "W external/tsl/framework/bfc_allocator.cc:482] Allocator (GPU_0_bfc) ran out\n",
             "TensorFlow", "--preload"),
            ('{"name":"allocate","string_args":{"allocator_ref":"0x10"}}\n', "Umpire", "--preload"),
            ("Event Type,Device ID,Address,Stream,Size (bytes),Free Memory,Total Memory,Current Allocs,Start,End,"
             "Elapsed,Location\nAlloc,0,0x7f0000000000,0,4096,0,0,1,1.5,1.6,0.0001,solver.cu:5\n",
             "twelve-column CSV of RMM", "logging=True"),
            ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS", "git lfs pull"),
        ]
        for content, *parts in cases:
            with self.subTest(parts[0]):
                self.assert_rejected(Reading(self.write("input", content)), *parts)

    def test_log_among_another_tools_lines_is_read(self):
        self.assert_no_warning(read("I bfc_allocator.cc:7] InUse\n" + sample("v1_level1.log")))

    def test_gzip_data_and_text_in_one_file(self):
        text = sample("cntk_windows.log").encode()
        self.assert_rejected(read(gzip.compress(text) + text), "other data follows its gzip data")
        self.assert_rejected(read(text + gzip.compress(text)), "gzip data starts in line 16")
        self.assert_no_warning(read(gzip.compress(text) + bytes(5000)))

    def test_log_with_no_events_gets_one_message(self):
        reading = read("libvram log; Version = 1; Run = 0000000000000001\nlibvram end; Run = 0000000000000001\n")
        self.assert_rejected(reading, "it has no events")
        self.assertEqual(reading.notes, "")

    def test_missing_file(self):
        self.assert_rejected(Reading(FORMATS / "plain.trace", self.directory / "a\x1b.log"), "a\\x1B.log: there is no such")

    def test_named_file_must_be_a_log(self):
        self.assert_rejected(Reading(FORMATS / "plain.trace", self.write("notes", "hello\n")), "notes: it has no events")

    def test_long_line_within_the_limit(self):
        self.assertEqual(read("#" * ((1 << 20) - 1) + "\r\na 1 5\r\n").events[0]["line"], 2)


class Large(ReaderTest):
    TEXT = "".join(f"a {i} {i}\r\nf {i}\r\n" for i in range(1, 15001))

    def test_lines_that_straddle_buffers(self):
        for content in (self.TEXT, self.TEXT.encode("utf-16")):
            reading = read(content)
            self.assert_no_warning(reading)
            self.assertEqual((reading.get_stats(), reading.events[-1]["line"]), ((15000, 15000, 0, 15000, 0, []), 30000))

    def test_truncated_gzip_is_read_up_to_the_truncation(self):
        packed = gzip.compress(self.TEXT.encode())
        reading = read(packed[:len(packed) // 2])
        self.assertIn("gzip data stops short", reading.notes)
        self.assertEqual(reading.processes[0]["complete"], 0)
        self.assertGreater(len(reading.events), 10000)
        self.assertTrue(all(event["bytes"] == event["address"] for event in reading.get_events("allocate")))

    def test_truncation_between_two_runs_counts_as_unread(self):
        text = sample("v1_level1.log").encode()
        for content in gzip.compress(text) + gzip.compress(text)[:20], text + b"libvram log; Vers":
            reading = read(content)
            self.assertEqual(([process["complete"] for process in reading.processes], len(reading.unread)), ([1], 1))


class Directories(ReaderTest):
    def test_logs_are_read_in_natural_order_and_the_rest_skipped(self):
        for rank in (10, 2, 1):
            self.write(f"trace.{rank}", f"a 1 {rank}\n")
        self.write("notes.txt", "hello\n")
        self.write("core", b"\x7fELF")
        self.write(".hidden", "a 1 5\n")
        (self.directory / "inner").mkdir()
        reading = Reading(self.directory)
        self.assertEqual([event["bytes"] for event in reading.events], [1, 2, 10])
        self.assertIn("notes.txt: it is skipped", reading.notes)
        self.assertIn("core: it is skipped", reading.notes)

    def test_what_could_be_a_log_is_never_skipped_in_silence(self):
        self.write("r0.log", sample("v1_level1.log"))
        unread = {
            "r1.log.zst": b"\x28\xb5\x2f\xfd\0", "r2.xz": lzma.compress(b"a 1 5\n"), "r3.bz2": bz2.compress(b"x", 1),
            "r4.log.br": random.Random(1).randbytes(5000),
            "r6.log": "version https://git-lfs.github.com/spec/v1\n", "r7.zip": b"PK\3\4\x14\0",
            "r8.log.buf": (FORMATS / "v1_killed.log.buf").read_bytes(),
            "r5.pickle": pickle.dumps({"segments": []})[:-3],  # snapshots are read after logs
            "r9.log": "",
        }
        unrelated = {"model.pt": b"PK\3\4\x14\0", "weights.bin": random.Random(1).randbytes(5000), "job.err": "",
                    "trace.json": '{"traceEvents": []}', "settings.pickle": pickle.dumps(range(3))}
        for name, content in {**unread, **unrelated}.items():
            self.write(name, content)
        reading = Reading(self.directory)
        self.assertEqual((reading.error, reading.unread), (None, [str(self.directory / name) for name in unread]))
        self.assertIn("r1.log.zst: it may be a log, but is not read: it is compressed with zstd", reading.notes)

    def test_empty_file_with_the_extension_of_a_log_counts_as_unread(self):
        for log, empty in (("slurm-1.out", "slurm-2.out"), ("trace.0", "trace.1")):
            self.write(log, sample("plain.trace"))
            self.assertIn(str(self.write(empty, "")), Reading(self.directory).unread)

    def test_link_to_a_missing_log(self):
        self.write("r0.log", sample("v1_level1.log"))
        (self.directory / "r1.log").symlink_to("elsewhere")
        self.assert_rejected(Reading(self.directory), "r1.log: there is no such file")

    def test_directory_with_no_logs_is_rejected(self):
        self.assert_rejected(Reading(self.directory), "the directory has no files")
        self.write("notes.txt", "hello\n")
        self.assert_rejected(Reading(self.directory), "none of the files is a log")

    def test_log_that_cannot_be_used_is_not_skipped(self):
        self.write("a.log", sample("plain.trace"))
        self.write("b.log", sample("v1_level1.log").replace("Version = 1", "Version = 9"))
        self.assert_rejected(Reading(self.directory), "b.log", "version 9")

    def test_file_is_read_once_by_any_name(self):
        log = self.write("a.log", sample("plain.trace"))
        (self.directory / "link.log").symlink_to(log)
        (self.directory / "hard.log").hardlink_to(log)
        self.assertEqual(len(Reading(log, self.directory, log).processes), 1)


class BufferFile(ReaderTest):
    def setUp(self):
        super().setUp()
        self.text = gzip.decompress((FORMATS / "v1_killed.log.gz").read_bytes())
        self.log = self.write("run.log", self.text)
        self.buffer = shutil.copy(FORMATS / "v1_killed.log.buf", self.directory / "run.log.buf")

    def test_is_found_by_any_path(self):
        for paths in ([self.log], [self.buffer], [self.buffer, self.log], [self.directory]):
            reading = Reading(*paths)
            self.assert_no_warning(reading)
            self.assertEqual((len(reading.processes), reading.get_stats()[:2]), (1, (80, 72)))
            self.assertEqual(sorted(reading.files), [str(self.log), str(self.buffer)])

    def test_beside_the_target_of_a_link(self):
        (self.directory / "latest").symlink_to(self.log)
        self.assertEqual(Reading(self.directory / "latest").get_stats()[:2], (80, 72))

    def test_log_may_hold_some_or_all_of_it(self):
        pending = self.buffer.read_bytes()[64:]
        for written in (1, 150, len(pending)):
            self.log.write_bytes(self.text + pending[:written])
            self.assertEqual(Reading(self.log).get_stats()[:2], (80, 72))

    def test_missing_or_stale_buffer_file_gets_a_warning(self):
        content = self.buffer.read_bytes()
        for wrong in (content[:8] + b"12345678" + content[16:], content[:100], None):
            if wrong:
                self.buffer.write_bytes(wrong)
            else:
                self.buffer.unlink()
            reading = Reading(self.log)
            self.assertIn("buffer file (the log's name with .buf) is missing", reading.notes)
            self.assertEqual(reading.get_stats()[0], self.text.count(b"Allocated"))

    def test_log_that_stops_before_it(self):
        self.log.write_bytes(self.text[:self.text.rindex(b"Allocating")])
        self.assertIn("bytes before its buffer file starts", Reading(self.log).notes)


if __name__ == "__main__":
    unittest.main()
