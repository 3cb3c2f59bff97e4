"""Reads back what the real library writes."""

import random
import re
import shutil
import unittest

from reading import Reading, read
from writing import LibraryTest


class Runs(LibraryTest):
    def test_every_level(self):
        for level in "123":
            reading = Reading(self.write_log("sample", TRACE=level, LIMIT="64M"))
            self.assert_no_warning(reading)
            self.assertEqual(reading.get_stats(), (4, 3, 0, 24302848, 4000, [80000000]))

    def test_any_tag_reads_back_as_one_field(self):
        tags = [b"</script><b>", b"=1+1", b"a\nb\r", b"\x1b[31m", b" x ", b"\\x41", b"&lt", b"a&lt;b", b"a\xc2\xa0b",
                b"<br>", b"\xef\xbb\xbfx", b"\xe2\x80\x9cx\xe2\x80\x9d", b"[1,0]<stderr>:x", b"libvram end", b"\xff",
                b"x; Site = forged.c:1", b"Freed buffer<float>", b"CUDA failure 2: out of memory", b"+ CategoryInfo",
                b"\nAllocated DeviceData = 0000000000000200"]
        generator = random.Random(5)
        tags += [bytes(generator.choices(range(1, 256), k=generator.randint(1, 40))) for _ in range(300)]
        tags += [b"".join(generator.choices(tags[:20], k=2)) for _ in range(200)]
        reading = Reading(self.write_log("tags", stdin=b"\0".join(tags) + b"\0"))
        self.assert_no_warning(reading)
        for kind in ("allocate", "free", "mark"):
            self.assertEqual([event["tag"].encode("latin-1") for event in reading.get_events(kind)], tags)
        self.assertEqual({event["site"] for event in reading.get_events("allocate")}, {"mesh.c:17"})

    def test_killed_run_loses_nothing(self):
        reading = Reading(self.write_log("1000", "kill"))
        self.assert_no_warning(reading)
        self.assertEqual((reading.get_stats()[:3], reading.processes[0]["complete"]), ((1000, 900, 0), 0))

    def test_list_after_a_tracing_gap_replaces_the_live_blocks(self):
        reading = Reading(self.write_log("gap", TRACE=""))
        self.assertEqual((len(reading.get_events("clear")), reading.get_stats()[4]), (1, 1400))

    def test_use_after_shutdown_is_the_same_process(self):
        reading = Reading(self.write_log("block", "shutdown", "block", "kill"))
        self.assert_no_warning(reading)
        self.assertEqual(([process["complete"] for process in reading.processes], reading.get_stats()[:2]), ([0], (2, 2)))

    def test_dump_within_the_log_is_not_counted(self):
        reading = read(self.write_log("20", "dump", "10", TRACE_FILE=""))
        self.assert_no_warning(reading)
        self.assertEqual((len(reading.processes), reading.get_stats()), (1, (30, 27, 0, 4000, 3000, [])))

    def test_dump_beside_its_log_is_left_out(self):
        dump = self.directory / "a_dump.log"
        log = self.write_log("20", f"dump={dump}", "10")
        for paths in ([self.directory], [dump, log]):
            reading = Reading(*paths)
            self.assertEqual((len(reading.processes), reading.events), (1, Reading(log).events))
            self.assertIn("a_dump.log: it is left out, as it is a dump", reading.notes)
        self.write_log("10")
        self.assertEqual(len(Reading(self.directory).processes), 2)

    def test_any_one_lost_or_doubled_line_is_noticed(self):
        lines = self.write_log("sample", LIMIT="64M").read_text().splitlines(keepends=True)
        for i in range(1, len(lines) - 1):
            for changed in (lines[:i] + lines[i + 1:], lines[:i + 1] + lines[i:]):
                with self.subTest(lines[i]):
                    reading = read("".join(changed))
                    self.assertGreater(reading.processes[0]["malformed"], 0)
                    self.assertFalse(any(event["inferred"] for event in reading.get_events("failure")))

    def test_dump_alone(self):
        reading = read(self.write_log("20", "dump", TRACE_FILE="", TRACE="0"))
        self.assertEqual([(event["existing"], event["tag"]) for event in reading.get_events("allocate")], [(1, "cells")] * 2)


class Rotation(LibraryTest):
    def setUp(self):
        super().setUp()
        self.log = self.write_log("1000", TRACE_MAX="256K")
        self.rotated = self.directory / "run.log.1"

    def assert_one_process(self, reading, live_bytes=100000):
        self.assert_no_warning(reading)
        self.assertEqual([(process["mid_run"], process["complete"]) for process in reading.processes], [(1, 1)])
        self.assertEqual((reading.get_stats()[2], reading.get_stats()[4]), (0, live_bytes))

    def test_rotated_and_current_file_are_one_process(self):
        calls = sum(part.read_text().count("Allocated ") for part in (self.rotated, self.log))
        listed = self.rotated.read_text().count("Live buffer")
        for paths in ([self.log], [self.directory], [self.log, self.rotated], [self.rotated, self.log]):
            reading = Reading(*paths)
            self.assert_one_process(reading)
            self.assertEqual(reading.get_stats()[0], listed + calls)
        self.assert_one_process(read(self.rotated.read_bytes() + self.log.read_bytes()))

    def test_parts_with_one_missing_between_them(self):
        older = re.sub("; Part = [0-9]+", "", self.rotated.read_text())
        reading = read(older + re.sub("; Part = [0-9]+", "; Part = 2", self.log.read_text()))
        self.assert_one_process(reading)

    def test_either_file_can_be_read_alone(self):
        self.assertEqual(Reading(self.rotated).get_stats()[4], 1000 * self.log.read_text().count("Live buffer"))
        self.rotated.unlink()
        self.assert_one_process(Reading(self.log))

    def test_what_a_crash_in_mid_rotation_leaves(self):
        shutil.copy(self.log, self.rotated)
        self.write("run.log.next", self.log.read_text().split("\n")[0] + "\n")
        self.assert_one_process(Reading(self.directory))

    def test_rotated_file_of_another_run_is_separate(self):
        stale = self.rotated.read_bytes()
        self.write_log("10")
        self.rotated.write_bytes(stale)
        self.assertEqual((len(Reading(self.log).processes), len(Reading(self.directory).processes)), (1, 2))

    def test_rotated_file_with_a_pid_suffix_is_found(self):
        self.rotated.write_text("somebody's notes\n")
        self.write_log("1000", TRACE_MAX="256K")
        older = next(self.directory.glob("run.log.*.1"))
        for paths in ([self.log], [older, self.log]):
            reading = Reading(*paths)
            self.assert_one_process(reading)
            self.assertIn(str(older), reading.files)

    def test_aggregated_list(self):
        self.write_log("8000", TRACE_MAX="256K")
        self.assertIn("Summed = 1", self.log.read_text())
        self.assert_one_process(Reading(self.log), live_bytes=800000)

    def test_aggregates_apply_only_to_their_file(self):
        lines = self.log.read_text().split("\n")
        block = next(line for line in lines if line.startswith("Live"))
        older = [lines[0].replace("; Part = ", "; Summed = 1; Part = 1; Was = "), block.replace("= 0000", "= 1111"),
                 "libvram mark; Name = step"]
        newer = [lines[0].replace("; Part = ", "; Part = 2; Was = "), *lines[1:]]
        self.assert_one_process(read("\n".join(older + newer)))


if __name__ == "__main__":
    unittest.main()
