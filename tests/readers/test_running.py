"""Logs that are still being written: read at once, and followed."""

import gzip
import os
import re
import shutil
import subprocess
import unittest

from reading import Following, Reading, sample
from writing import LibraryTest, finish, perform


def states(reading):
    return [(process["running"], process["complete"]) for process in reading.processes]


class ReadAtOnce(LibraryTest):
    def test_running_then_killed(self):
        job = self.start_job("1000")
        reading = Reading(self.directory)
        self.assert_no_warning(reading)
        self.assertEqual((states(reading), reading.get_stats()[:2]), ([(1, 0)], (1000, 900)))
        job.kill()
        job.wait()
        self.assertEqual(states(Reading(self.directory)), [(0, 0)])

    def test_running_with_its_log_on_stderr(self):
        with (self.directory / "err").open("w") as stream:
            job = self.start_job("10", stderr=stream, TRACE_FILE="")
        self.assertEqual(states(Reading(self.directory)), [(1, 0)])
        finish(job)
        self.assertEqual(states(Reading(self.directory)), [(0, 1)])

    def test_another_process_with_the_same_pid(self):
        text = re.sub(r"Pid = \d+", f"Pid = {os.getpid()}", self.write_log("10", "kill").read_text())
        for log in (text, re.sub(r"; PidStart = \d+", "", text)):
            self.assertEqual(states(Reading(self.write("run.log", log))), [(0, 0)])

    def test_log_in_rotation_is_read_once(self):
        job = self.start_job("100", TRACE_MAX="64K")
        job.stdin.write("spin\n")
        self.addCleanup(job.kill)
        for _ in range(60):
            for paths in ([self.directory], sorted(self.directory.iterdir())):
                reading = Reading(*paths)
                self.assert_no_warning(reading)
                self.assertEqual((states(reading), reading.get_stats()[2]), ([(1, 0)], 0))


class Followed(LibraryTest):
    def test_from_before_the_start_to_the_end(self):
        for paths in ([self.directory / "run.log"], [self.directory]):
            shutil.rmtree(self.directory)
            following = Following(self, *paths)
            self.assertFalse(following.poll())
            self.directory.mkdir()
            job = self.start_job()
            for count in range(1, 4):
                perform(job, "1000")
                self.assertTrue(following.poll())
                self.assertEqual((following.get_stats()[:2], states(following)), ((1000 * count, 900 * count), [(1, 0)]))
                self.assertFalse(following.poll())
            finish(job)
            self.assertTrue(following.poll())
            self.assert_no_warning(following)
            self.assertEqual((following.events, states(following)), (Reading(self.directory).events, [(0, 1)]))

    def test_through_rotation(self):
        job = self.start_job(TRACE_MAX="256K")
        following = Following(self, self.directory)
        for _ in range(12):
            perform(job, *["block"] * 150)
            following.poll()
        self.assert_no_warning(following)
        self.assertRegex((self.directory / "run.log").read_text(), r"Part = ([5-9]|\d\d)")
        self.assertEqual((states(following), following.get_stats()), ([(1, 0)], (1800, 1800, 0, 1000, 0, [])))
        self.assertEqual(following.processes[0]["mid_run"], 0)

    def test_parts_that_came_and_went_between_polls(self):
        job = self.start_job("10", TRACE_MAX="256K")
        following = Following(self, self.directory / "run.log")
        following.poll()
        perform(job, "1500")
        following.poll()
        self.assertEqual((states(following), following.processes[0]["mid_run"]), ([(1, 0)], 1))
        self.assertEqual((following.get_stats()[2], following.get_stats()[4]), (0, 151000))

    def test_killed_process_new_rank_and_new_job(self):
        first = self.start_job("10")
        following = Following(self, self.directory)
        following.poll()
        first.kill()
        first.wait()
        self.assertTrue(following.poll())
        self.assertEqual(states(following), [(0, 0)])
        self.start_job("20", TRACE_FILE=str(self.directory / "other.log"))
        following.poll()
        self.start_job("300")
        following.poll()
        self.assertEqual(states(following), [(0, 0), (1, 0), (1, 0)])
        self.assertEqual([following.get_stats(i)[0] for i in range(3)], [10, 20, 300])

    def test_file_that_grows_by_any_piece(self):
        for name in ("v1_level2.log", "cntk_linux_made.log", "rmm_6col_made.csv"):
            text = sample(name).replace("\n", "\r\n").encode()
            log = self.write(name, b"")
            following = Following(self, log)
            for start in range(0, len(text), 37):
                with log.open("ab") as stream:
                    stream.write(text[start:start + 37])
                following.poll()
            self.assert_no_warning(following)
            for kind in ("allocate", "free"):
                self.assertEqual(following.get_events(kind), Reading(log).get_events(kind))

    def test_log_that_is_replaced_by_a_copy_is_not_read_again(self):
        log = self.write_log("10")
        following = Following(self, log)
        following.poll()
        self.write("copy", log.read_text() + "\n").rename(log)
        following.poll()
        self.assertEqual((len(following.processes), following.get_stats()[0]), (1, 10))

    def test_new_job_between_two_polls(self):
        first = self.start_job("10")
        following = Following(self, self.directory)
        following.poll()
        first.kill()
        first.wait()
        self.start_job("300")
        following.poll()
        self.assertEqual((states(following), following.get_stats(1)[0]), ([(0, 0), (1, 0)], 300))

    def test_log_that_is_emptied_under_its_job(self):
        job = self.start_job("block")
        following = Following(self, self.directory)
        for poll_while_empty in (False, True):
            following.poll()
            os.truncate(self.directory / "run.log", 0)
            if poll_while_empty:
                following.poll()
            perform(job, *["block"] * 30)
        following.poll()
        self.assertEqual((states(following), following.malformed_count, following.get_stats()[:2]), ([(1, 0)], 0, (61, 61)))
        self.assertGreater(following.processes[0]["gap_line"], 0)
        finish(job)
        check = subprocess.run([os.environ["VRAM"], "check", self.directory, "--no-leaks"], capture_output=True, check=False)
        self.assertIn(b"Blocks from before the log are in none of these figures", check.stderr + check.stdout)

    def test_log_that_is_moved_and_later_gzipped(self):
        job = self.start_job("block", TRACE_MAX="256K")
        following = Following(self, self.directory)
        following.poll()
        moved = (self.directory / "run.log").rename(self.directory / "moved.log")
        for _ in range(4):
            perform(job, *["block"] * 150)
            following.poll()
        finish(job)
        following.poll()
        self.write("moved.log.gz", gzip.compress(moved.read_bytes()))
        moved.unlink()
        following.poll()
        self.assertEqual((states(following), following.get_stats()[:3]), ([(0, 1)], (601, 601, 0)))

    def test_finished_and_unsupported_files(self):
        self.write("a.log.gz", gzip.compress(sample("v1_level1.log").encode()))
        self.write("b.zst", b"\x28\xb5\x2f\xfd\0")
        self.write("core", b"\x7fELF")
        following = Following(self, self.directory)
        following.poll()
        self.assertFalse(following.poll())
        self.assertEqual((states(following), following.error), ([(0, 1)], None))
        self.assertRegex(following.notes, "^[^\n]*b.zst: it is compressed with zstd[^\n]*$")

    def test_pipe_cannot_be_followed(self):
        os.mkfifo(self.directory / "pipe")
        following = Following(self, self.directory / "pipe")
        following.poll()
        self.assert_rejected(following, "only files and directories")


if __name__ == "__main__":
    unittest.main()
