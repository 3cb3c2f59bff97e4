"""vram watch: one screen, and following real jobs in a real terminal."""

import fcntl
import os
import re
import shlex
import shutil
import signal
import struct
import subprocess
import time
import unittest

from harness import GIB, KIB, MIB, VRAM, Program, ToolTest, environment, holding, main, words
from made_logs import MadeLog, behind_a_wrapper

TIMEOUT_SECONDS = 60


class Job:
    """A traced program that makes its calls as they are sent."""

    def __init__(self, test, log, **variables):
        (test.directory / log).parent.mkdir(exist_ok=True)
        self.process = subprocess.Popen(
            [os.path.abspath(os.environ["TEST_WORKLOAD"])],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=test.directory,
            env=environment(**{"VRAM_SIMULATE": "16G", "VRAM_TRACE": 2, "VRAM_TRACE_FILE": log, **variables}),
        )
        self.calls = Program()
        test.addCleanup(self.end)

    def send(self):
        self.process.stdin.write(self.calls.encoded())
        self.process.stdin.flush()
        self.calls.script = []

    def allocate(self, size, **place):
        self.calls.allocate(size, **place)
        self.send()

    def end(self):
        self.process.stdin.close()
        self.process.wait()


def make_stepping_run(leaks, steps=600, **options):
    """A step every 6 s, with 2 GiB that come and go. Those in `leaks` leak 10 MiB each, which is 100 MiB a minute."""
    log = MadeLog(interval=1, **options)
    log.allocate(10 * GIB, "setup mesh.c:5")
    for step in range(steps):
        log.free(log.allocate(2 * GIB, "solve solver.c:9"))
        block = log.allocate(10 * MIB, "save io.c:7")
        if step not in leaks:
            log.free(block)
        else:
            log.add("libvram mark; Name = saved")
    return log


class Once(ToolTest):
    def write_running_log(self, log):
        """As a job that has not ended holds its log."""
        name = self.write(f"made{len(os.listdir(self.directory))}.log", "\n".join([*log.lines, ""]))
        file = open(self.directory / name, "a")
        self.addCleanup(file.close)
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0))
        return name

    def test_watch_reports_the_contributor_and_when_the_limit_is_reached(self):
        for leaks_from, live_mib in (0, 6000), (500, 1000):
            with self.subTest(leaks_from):
                text = self.text(
                    "watch", self.write_running_log(make_stepping_run(range(leaks_from, 600), device=f"; Limit = {20 * GIB}"))
                )
                rate = float(re.search(r"Growing fastest \+([\d.]+) MiB/min \S+ \S+ io.c:7$", text)[1])
                self.assertAlmostEqual(rate, 100, delta=5)
                minutes = int(re.search(r"reaches its limit of 20 GiB in about (\d+) min", text)[1])
                self.assertAlmostEqual(minutes, (8192 - live_mib) / 100, delta=4)

    def test_block_that_came_once_is_not_growing(self):
        log = make_stepping_run(range(600))
        log.allocate(MIB, "plot plot.c:3")
        log.free(log.allocate(2 * GIB, "solve solver.c:9"))
        self.assertRegex(self.text("watch", self.write_running_log(log)), r"Growing fastest \S+ \S+ \S+ \S+ io.c:7$")

    def test_job_that_is_level_or_has_levelled_off_gets_no_forecast(self):
        for leaks in range(0), range(480):
            text = self.text("watch", self.write_running_log(make_stepping_run(leaks)))
            self.assertIn("No steady growth", text)
            self.assertNotRegex(text, "Full in|Growing")

    def test_memory_outside_the_pool_fills_the_gpu(self):
        log = MadeLog(interval=20)
        for step in range(60):
            log.outside(1024 * step, 0)
            log.free(log.allocate(MIB))
        self.assertRegex(self.text("watch", self.write_running_log(log)), r"fills the GPU of 80 GiB in about 2\d min.*\(outside")

    def test_job_that_has_ended_is_shown_with_its_callers_and_no_forecast(self):
        log = behind_a_wrapper()
        log.allocate(5 * MIB, "main /src/main.c:12", "gpu_alloc /src/util.c:7")
        text = self.text("watch", self.made(log), "--once")
        self.assertRegex(text, "none running .* 6 MiB 10 MiB .* ended .*util.c:7 5 MiB 83% 1 from main /src/main.c:12")
        self.assertNotIn("At this rate", self.text("watch", self.made(make_stepping_run(range(600)))))

    def test_latest_failures_come_first_however_many_there_were(self):
        program = holding(MIB)
        for line in range(1, 1101):
            program.allocate(99 * GIB, line, tag="\x1b[2J")
        result = self.vram("watch", self.trace(program))
        self.assertRegex(words(result.stdout), r"1,100 failures .* app.c:1100 \[\\x1B\[2J\] .* app.c:1099")
        self.assertNotIn("\x1b", result.stdout)

    def test_once_is_one_screen_on_a_terminal_too_and_no_log_is_an_error(self):
        self.assertIn("Biggest owners", self.on_terminal("watch", self.trace(holding(MIB)), "--once"))
        self.assertIn("no such file", self.get_error("watch", "missing.log", "--once"))
        self.assertIn("standard input", self.on_terminal("watch", "-"))


@unittest.skipUnless(shutil.which("tmux"), "tmux is not installed")
class InTmux(ToolTest):
    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.directory / "tmux", *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.directory, env=environment(COLUMNS=None), text=True)

    def watch(self, *arguments, size=(80, 24)):
        self.tmux("new-session", "-d", "-x", size[0], "-y", size[1], "env COLUMNS= PS1=prompt: sh -i")
        self.addCleanup(self.tmux, "kill-server")
        self.tmux("send-keys", shlex.join([VRAM, "watch", *arguments]), "Enter")

    def wait_for_screen(self, pattern):
        """Waits until the screen has it, and gives the screen."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not re.search(pattern, words(screen := self.tmux("capture-pane", "-p"))):
            self.assertLess(time.monotonic(), deadline, f"no {pattern!r} in:\n{screen}")
            time.sleep(0.05)
        return screen

    def get_tool_pid(self):
        shell = int(self.tmux("display", "-p", "#{pane_pid}"))
        with open(f"/proc/{shell}/task/{shell}/children") as children:
            return int(children.read())

    def test_watch_follows_a_job_from_before_its_start_to_after_its_end(self):
        self.watch("logs")
        self.wait_for_screen("Waiting for logs")
        first = Job(self, "logs/0.log", RANK=0, WORLD_SIZE=2, VRAM_LIMIT="4G")
        first.allocate(GIB, line=11)
        self.wait_for_screen("1 process, 1 running .* 1 GiB 100% 1 app.c:11")
        second = Job(self, "logs/1.log", RANK=1, WORLD_SIZE=2, VRAM_LIMIT="4G")
        second.allocate(2 * GIB, line=22)
        self.wait_for_screen("2 processes, 2 running .*> rank 1 .* app.c:22")
        first.allocate(5 * GIB, line=33)
        self.wait_for_screen("> rank 0 .* running, 1 failure .* 5 GiB limit rank 0 gpu:0, app.c:33")
        self.tmux("send-keys", "Down")
        self.wait_for_screen("> rank 1 .* app.c:22")
        self.tmux("send-keys", "a")
        self.wait_for_screen("> rank 0")
        first.end()
        second.process.kill()
        self.wait_for_screen("none running .* ended, 1 failure .* cut short")
        self.tmux("send-keys", "q")
        self.assertNotIn("running", self.wait_for_screen("prompt:$"))

    def test_watch_counts_each_block_once_through_rotations(self):
        job = Job(self, "run.log", VRAM_TRACE_MAX="32K")
        job.calls.free(job.calls.allocate(8 * GIB))
        self.watch("run.log")
        for kept in range(1, 4):
            for _ in range(40 * kept**2):
                job.calls.free(job.calls.allocate(KIB))
            job.allocate(GIB, line=7)
            self.wait_for_screen(f"1 process, 1 running .*gpu:0 {kept} GiB 8 GiB .* {kept} GiB 100% {kept} app.c:7")

    def test_watch_fills_any_size_of_window(self):
        for rank in range(40):
            self.trace(holding(*[(rank + 1) * MIB] * 20), f"logs/{rank}.log", RANK=rank)
        self.watch("logs")
        self.wait_for_screen(r"rows 3\d to 40 of 40 .* live .* Biggest owners .* q quit")
        for columns, rows, pattern in (160, 80, "rank 0 .* rank 39"), (30, 3, "q quit"), (70, 14, "Biggest owners"):
            self.tmux("resize-window", "-x", columns, "-y", rows)
            self.wait_for_screen(f"^logs: 40 processes.*{pattern}")
        self.assertRegex(self.wait_for_screen("q quit").splitlines()[-1], "^q quit")

    def test_watch_restores_the_terminal_when_it_is_suspended_or_killed(self):
        self.watch(self.trace(holding(MIB)))
        self.wait_for_screen("q quit")
        pid = self.get_tool_pid()
        self.tmux("send-keys", "C-z")
        self.assertNotIn("q quit", self.wait_for_screen("Stopped"))
        self.tmux("send-keys", "fg", "Enter")
        self.wait_for_screen("Biggest owners .* q quit")
        os.kill(pid, signal.SIGTERM)
        self.wait_for_screen("prompt:$")
        self.tmux("send-keys", "stty -a | grep -o ' icanon .* echo '", "Enter")
        self.wait_for_screen("' icanon .*echo prompt:")
        self.assertEqual(self.tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"), "0 1 1\n")

    def test_watch_draws_nothing_while_nothing_happens(self):
        Job(self, "run.log").allocate(MIB)
        self.watch("run.log")
        self.wait_for_screen("1 running")

        def writes():
            with open(f"/proc/{self.get_tool_pid()}/io") as counts:
                return re.search(r"syscw: (\d+)", counts.read())[1]

        counts = [writes()]
        while len(counts) < 4 and len(set(counts)) == len(counts):  # a write that is seen may not be counted yet
            time.sleep(2.2)
            counts.append(writes())
        self.assertEqual(counts[-1], counts[-2])


if __name__ == "__main__":
    main()
