"""What a log lacks is output by every command, and never gives a pass."""

import json
import os
import random
import subprocess
import time

from harness import GIB, MIB, VRAM, Program, ToolTest, environment, holding, main, with_a_gap
from made_logs import MadeLog, rotated_after


class Defects(ToolTest):
    def get_outcome(self, check, *arguments, status):
        checks = self.json("check", *arguments, status=status)["checks"]
        return {item["outcome"] for item in checks if item["check"] == check}

    def remove_lines(self, log, *texts):
        """The log less the first line with each of these texts."""
        lines = (self.directory / log).read_text().splitlines(keepends=True)
        for text in texts:
            lines.remove(next(line for line in lines if text in line))
        return self.write("less.log", "".join(lines))

    def test_every_command_names_a_gap(self):
        log = self.trace(with_a_gap(), VRAM_TRACE=None)
        self.assertRegex(self.text("report", log), r"has a gap at line \d+.* Peak at least 1 MiB")
        self.assertEqual(self.json("report", log)["flaws"], ["gap"])
        for command in ["diff", log], ["export", "--to", "csv"], ["replay"], ["fit"], ["report", "--json"]:
            self.assertIn("has a gap", self.vram(*command, log).stderr)

    def test_gap_hides_the_peak_but_not_a_bound_that_is_broken_anyway(self):
        log = self.trace(with_a_gap(), VRAM_TRACE=None)
        for flags in [], ["--allow-incomplete"], ["--allow-failures"]:
            self.assertEqual(self.get_outcome("peak", log, "--max-peak", "200M", *flags, status=2), {"unanswered"})
        self.assertEqual(self.get_outcome("peak", log, "--max-peak", "1K", status=1), {"failed"})
        self.assertEqual(self.get_outcome("leaks", log, "--no-leaks", status=2), {"passed"})
        self.vram("check", log, "--max-peak", "200M", "--allow-gaps")

    def test_logs_own_counters_show_a_lost_allocation(self):
        log = MadeLog()
        log.allocate(100 * MIB)
        log.allocate(MIB)
        less = self.remove_lines(self.made(log), "Allocating", "Allocated")
        self.assertIn("Its own counters reach 101 MiB", self.get_error("check", less, "--max-peak", "20M"))
        self.vram("check", less, "--max-peak", "20M", "--allow-gaps", status=1)
        self.assertRegex(self.text("report", less), "has lost lines.* Peak perhaps 1 MiB")

    def test_lost_free_is_no_false_leak_and_no_false_peak(self):
        log = MadeLog()
        for _ in range(2):
            log.free(log.allocate(100 * MIB))
        less = self.remove_lines(self.made(log), "Freed")
        self.assertEqual(self.get_outcome("leaks", less, "--no-leaks", status=2), {"unanswered"})
        self.assertEqual(self.get_outcome("peak", less, "--max-peak", "150M", status=2), {"unanswered"})
        self.assertEqual(self.get_outcome("peak", less, "--max-peak", "50M", status=1), {"failed"})
        self.assertNotIn("Never freed", self.text("report", less))

    def test_blocks_that_a_filter_hides_are_no_lost_lines(self):
        program = holding(MIB)
        program.allocate(MIB, tag="kept")
        self.assertEqual(self.json("report", self.trace(program), "--tag", "kept")["flaws"], [])

    def test_file_that_cannot_be_read_prevents_a_pass(self):
        self.trace(holding(MIB), "job/0.log")
        self.write("job/1.log.xz", b"\xfd7zXZ\0" + bytes(range(200)))
        self.assertEqual(self.get_outcome("peak", "job", "--max-peak", "1G", status=2), {"unanswered"})

    def test_summed_line_counts_its_blocks_and_diff_notes_the_missing_start(self):
        log = MadeLog("; Part = 3; Summed = 1")
        log.live[0] = 200_000
        start = f"Live buffer<char> DeviceData = 00007E0000000000 on {log.format_free_memory(0)}"
        log.lines.append(f"{start}; Rows = 1; Cols = 200000; Bytes = 200000; Blocks = 200; Site = app.c:2")
        log.allocate(MIB)
        name = self.made(log, "rotated.log")
        self.assertEqual(self.device(name)["at_end"]["blocks"], 201)
        self.assertIn("starts in mid-run", self.vram("diff", self.trace(holding(MIB)), name).stderr)
        self.assertEqual(self.get_outcome("peak", name, "--max-peak", "1G", status=2), {"unanswered"})
        self.assertEqual(self.get_outcome("leaks", name, "--no-leaks", status=1), {"failed"})

    def test_rotated_log_answers_for_its_whole_run(self):
        peak = self.device(self.made(rotated_after(0)))["at_peak"]
        self.assertEqual([(o["site"], o["bytes"]) for o in peak["owners"]], [("mesh.c:4", 80 * MIB), (None, 10 * MIB)])
        self.vram("check", "run.log", "--max-peak", "90M", "--no-leaks")
        self.assertIn("mesh.c:4", self.text("check", "run.log", "--max-peak", "89M", status=1))
        self.assertIn("2 failed allocations before", self.text("check", self.made(rotated_after(2)), status=1))

    def test_every_view_has_the_failures_of_a_rotated_log(self):
        old, new = self.made(rotated_after(0), "old.log"), self.made(rotated_after(2, pid=8), "new.log")
        self.assertIn("Failures 0 2 +2", self.text("diff", old, new))
        self.assertIn("2 failures new.log", self.text("report", old, new))
        self.assertIn("<h1>2 requests failed on gpu:0", self.text("report", new, "--html=-"))

    def test_tag_cannot_be_evaluated_where_the_log_lacks_tags(self):
        for levels in (1, 2), (2, 1):
            program = Program()
            for level in levels:
                program.call("level", level)
                program.allocate(MIB if level == 2 else GIB, tag="mesh")
            log = self.trace(program, VRAM_TRACE=None)
            self.assertEqual(self.get_outcome("peak", log, "--tag=mesh", "--max-peak=2M", status=2), {"unanswered"})
            self.assertRegex(self.text("report", log, "--tag=mesh"), "lacks the tags .* at least 1 MiB")
            self.assertEqual(self.json("report", log)["flaws"], [])

    def test_tag_cannot_be_evaluated_in_a_level_one_rank_or_an_aggregated_line(self):
        program = Program()
        program.allocate(MIB, tag="mesh")
        for rank in 0, 1:
            self.trace(program, f"job/{rank}.log", RANK=rank, VRAM_TRACE=2 - rank)
        self.assertEqual(self.json("report", "job", "--tag=mesh")["flaws"], ["lost_tags"])
        for request in range(3000):
            program.allocate(1000, tag=f"request {request}")
        program.free(program.allocate(1, tag="mesh"))
        log = self.trace(program, VRAM_TRACE_MAX="64K")
        self.assertEqual(self.get_outcome("leaks", log, "--tag=mesh", "--no-leaks", status=2), {"unanswered"})

    def write_job(self, *launches):
        for rank, (keys, start) in enumerate(launches):
            log = MadeLog(f"; Rank = {rank}; Ranks = 3{keys}", pid=rank + 1, start=start)
            log.allocate(MIB)
            self.made(log, f"job/{rank}.log")
        return "job"

    def test_log_from_another_job_does_not_replace_a_missing_rank(self):
        for new, old, named in (
            (("; Job = 200", "09:30"), ("; Job = 100", "09:30"), "job 100 .* job 200"),
            (("; Launch = b", "09:30"), ("; Launch = a", "09:30"), "launch a .* launch b"),
            (("", "09:30"), ("", "08:30"), "08:30:00 .* 09:30:00"),
        ):
            job = self.write_job(new, new, old)
            self.assertRegex(self.text("report", job), f"2 jobs: .*{named}")
            self.assertEqual(self.get_outcome("ranks", job, status=1), {"failed"})
            self.assertEqual(self.json("check", self.write_job(new, new, new))["flaws"], [])

    def test_running_job_has_not_failed_and_has_not_passed(self):
        settings = environment(VRAM_SIMULATE="1G", VRAM_TRACE=2, VRAM_TRACE_FILE=self.directory / "run.log")
        with subprocess.Popen(os.environ["TEST_WORKLOAD"], stdin=subprocess.PIPE, env=settings) as job:
            program = holding(MIB)
            program.call("dump", self.directory / "ready")
            job.stdin.write(program.encoded())
            job.stdin.flush()
            while not (self.directory / "ready").exists():
                self.assertIsNone(job.poll())
                time.sleep(0.01)
            self.assertRegex(self.text("report", "run.log"), "still running. gpu:0 .* Live at end 1 MiB")
            self.assertTrue(self.json("report", "run.log")["processes"][0]["running"])
            self.assertEqual(self.get_outcome("leaks", "run.log", "--no-leaks", status=2), {"unanswered"})
            self.vram("check", "run.log", "--max-peak", "1M", "--allow-incomplete")


class AnyOneLine(ToolTest):
    """Whichever line is removed or damaged, each check is right or unanswered."""

    def program(self, generator):
        program = Program()
        for step in range(4):
            program.mark()
            program.allocate(MIB, 5)
            if step % 2:
                program.free(program.allocate(generator.randrange(1, 9 * MIB), generator.randrange(1, 4)))
            if step == 1:
                program.allocate(99 * GIB)
        program.mark()
        program.call("device", "gpu:1")
        program.allocate(MIB)
        return program

    def list_corruptions(self, generator, line):
        at = generator.randrange(len(line) - 1)
        digit = generator.choice([i for i, character in enumerate(line) if character.isdigit()])
        return [
            "",
            line[:at] + "\n",
            line[at + 1 :],
            line[:at] + "loss 0.25\n" + line[at:],
            line[:digit] + "#" + line[digit + 1 :],
            line + line,
        ]

    def get_outcomes(self, text, flags):
        command = [VRAM, "check", "-", "--json", *flags]
        result = subprocess.run(command, input=text, env=environment(), capture_output=True, text=True, check=False)
        self.assertIn(result.returncode, (1, 2), text)
        checks = json.loads(result.stdout)["checks"] if result.stdout else []
        found = {(check["check"], check["outcome"]) for check in checks}
        return set() if ("complete", "failed") in found else found

    def test_no_check_passes_wrongly(self):
        for seed, level in enumerate((1, 2)):
            generator = random.Random(seed)
            log = self.trace(self.program(generator), VRAM_TRACE=level, VRAM_SIMULATE="2x16G")
            devices = self.json("report", log)["devices"]
            flags = ["--no-leaks", "--max-peak", f"{max(d['peak_live_bytes'] for d in devices) - 1}B"]
            if level > 1:
                flags += ["--max-growth", f"{max(d['growth']['bytes_per_step'] for d in devices) - 1}B"]
            lines = (self.directory / log).read_text().splitlines(keepends=True)
            broken = {check for check, outcome in self.get_outcomes("".join(lines), flags) if outcome == "failed"}
            self.assertEqual(broken, {"peak", "leaks", "failures", *["growth"] * (level > 1)})
            for index, line in enumerate(lines):
                for replacement in self.list_corruptions(generator, line):
                    found = self.get_outcomes("".join([*lines[:index], replacement, *lines[index + 1 :]]), flags)
                    self.assertFalse({(check, "passed") for check in broken} & found, (line, replacement))

    def test_no_bound_fails_wrongly_when_a_line_is_removed(self):
        for level in 1, 2:
            program = holding(MIB, 3 * MIB)
            program.free(1, 2)
            program.free(program.allocate(4 * MIB))
            lines = (self.directory / self.trace(program, VRAM_TRACE=level)).read_text().splitlines(keepends=True)
            for index in range(1, len(lines) - 1):
                self.write("less.log", "".join(lines[:index] + lines[index + 1 :]))
                self.get_error("check", "less.log", "--max-peak", "4M", "--no-leaks")


if __name__ == "__main__":
    main()
