"""vram run: trace a program, then report."""

import os
import pty
import re
import resource
import shlex
import shutil
import signal
import subprocess
import unittest
from pathlib import Path

from harness import GIB, MIB, VRAM, Program, ToolTest, environment, holding, main, read_terminal, words

WORKLOAD = shlex.quote(os.path.abspath(os.environ["TEST_WORKLOAD"]))
PRELOAD = Path(VRAM).resolve().parents[2] / "src/interpose/preload/libvram_preload.so"
SANITIZED = PRELOAD.exists() and b"san_init" in PRELOAD.read_bytes()


def read_until(terminal, text):
    shown = b""
    while text not in shown:
        shown += os.read(terminal, 100)


class RunTest(ToolTest):
    def shell_for(self, program, name="calls"):
        """A shell command that makes the program's calls."""
        self.write(name, program.encoded())
        return f"{WORKLOAD} < {shlex.quote(str(self.directory / name))}"

    def run_shell(self, script, *flags, **options):
        return self.vram("run", "--simulate", "4G", *flags, "--", "sh", "-c", script, **options)

    def logs(self):
        return sorted(self.directory.glob("vram-*/*.log"))


class Run(RunTest):
    def test_the_report_follows_the_programs_output_and_the_log_is_kept(self):
        result = self.run_shell(f"cat; echo trouble >&2; cd /; {self.shell_for(holding(GIB))}", input="typed\n")
        self.assertRegex(words(result.stdout), "^typed .*level 3 log of workload.* Peak 1 GiB")
        (log,) = self.logs()
        self.assertEqual(result.stderr, f"trouble\nvram: the log is kept in {log.relative_to(self.directory)}\n")
        self.assertEqual(self.device(log)["peak_live_bytes"], GIB)

    def test_a_flag_wins_over_its_variable_and_other_variables_stay(self):
        script = f"echo $VRAM_TRACE $VRAM_LIMIT $VRAM_GROWTH; {self.shell_for(holding(MIB))}"
        variables = {"VRAM_LIMIT": "1G", "VRAM_GROWTH": "off", "VRAM_TRACE": 3}
        self.assertRegex(self.run_shell(script, "--limit", "2G", env=variables).stdout, "^3 2G off\n")
        self.assertRegex(self.run_shell(script, "--trace", "1", env=variables).stdout, "^1 1G off\n")
        self.assertEqual(len({log.parent for log in self.logs()}), 2)

    def test_each_process_has_a_log_even_in_an_odd_directory(self):
        odd = self.directory / "100%p [a*]"
        odd.mkdir()
        call = self.shell_for(holding(MIB))
        self.assertIn("2 processes", self.run_shell(f"{call}; {call}", "--html", "page.html", cwd=odd).stdout)
        self.assertEqual(len(list(odd.glob("vram-sh-*/*.log"))), 2)
        self.assertIn("2 processes", (odd / "page.html").read_text())

    def test_a_named_file_is_reported_without_old_logs_or_the_programs_own_files(self):
        self.trace(holding(GIB), "1.log")
        script = f"echo results > mine.log; {self.shell_for(holding(MIB))}"
        text = words(self.run_shell(script, "--trace-file", "%p.log").stdout)
        self.assertIn("Peak 1 MiB", text)
        self.assertNotIn("processes", text)
        self.assertIn("wrote no log file at", self.run_shell("true", "--trace-file", "1.log", status=2).stderr)
        self.assertIn("Peak 1 MiB", words(self.run_shell(script, env={"VRAM_TRACE_FILE": "1.log"}).stdout))

    def test_rotated_file_is_no_second_log(self):
        program = Program()
        for _ in range(200):
            program.free(program.new_block("wrapped", MIB))
        result = self.run_shell(self.shell_for(program), "--trace-max", "64K", "--trace-file", "run.log")
        self.assertEqual(result.stderr, "vram: the log is kept in run.log\n")
        self.assertIn("libvram symbol", (self.directory / "run.log.1").read_text())

    def test_the_reports_filters_apply_and_get_the_stacks_they_need(self):
        program = Program()
        program.allocate(GIB, tag="other")
        program.new_block("wrapped", MIB, tag="mine")
        flags = "--tag", "mine", "--device", "0", "--skip-frame", "my_wrapper"
        text = words(self.run_shell(self.shell_for(program), *flags, env={"VRAM_TRACE": 2}).stdout)
        self.assertRegex(text, "Peak 1 MiB.* call_the_wrapper")

    def test_a_flag_that_needs_more_detail_wins_over_a_variable(self):
        program = Program()
        program.allocate(MIB, tag="mine")
        script = f"echo $VRAM_TRACE; {self.shell_for(program)}"
        for flag in "--by=module", "--allow-leak=main", "--tag=mine":
            self.assertRegex(self.run_shell(script, flag, env={"VRAM_TRACE": 1}).stdout, "^3\n", flag)
        self.assertRegex(self.run_shell(script, "--tag=mine", env={"VRAM_TRACE": 2}).stdout, "^2\n")

    def test_the_log_keeps_its_names_when_the_program_is_gone(self):
        program = Program()
        program.new_block("wrapped", MIB)
        build = Path(shlex.split(WORKLOAD)[0]).parents[2]
        shutil.copy(shlex.split(WORKLOAD)[0], self.directory / "app")
        script = self.shell_for(program).replace(WORKLOAD, "./app")
        self.run_shell(script, env={"LD_LIBRARY_PATH": build / "src"})
        (self.directory / "app").unlink()
        self.assertIn("call_the_wrapper", self.text("report", *self.logs(), "--by", "stack"))

    def variables_under(self, tool, *flags, **variables):
        script = 'printf "%s\\n" "$LD_PRELOAD" "$NVTX_INJECTION64_PATH"; grep -c libvram_preload /proc/$$/maps'
        command = [tool, "run", *flags, "sh", "-c", script]
        result = subprocess.run(command, cwd=self.directory, env=environment(**variables), capture_output=True, text=True)
        return result.stdout.splitlines(), result.stderr

    @unittest.skipUnless(PRELOAD.exists(), "built without CUDA")
    @unittest.skipIf(SANITIZED, "a sanitized library cannot be loaded into a shell")
    def test_preload_and_nvtx_keep_the_users_own(self):
        self.assertEqual(self.variables_under(VRAM)[0], ["", str(PRELOAD), "0"])
        theirs = {"LD_PRELOAD": "libm.so.6", "NVTX_INJECTION64_PATH": "/opt/profiler.so"}
        lines, said = self.variables_under(VRAM, "--preload", **theirs)
        self.assertEqual(lines[:2], [f"libm.so.6:{PRELOAD}", "/opt/profiler.so"])
        self.assertIn("never called the CUDA driver", said)
        self.assertEqual(self.variables_under(VRAM, "--preload", LD_PRELOAD=PRELOAD)[0][0], str(PRELOAD))

        def moved(path):
            copy = self.directory / "my build" / path.relative_to(PRELOAD.parents[3])
            copy.parent.mkdir(parents=True)
            return shutil.copy(path, copy)

        tool = moved(Path(VRAM).resolve())
        self.assertIn("--preload needs libvram_preload.so", self.variables_under(tool, "--preload")[1])
        moved(PRELOAD)
        self.assertNotEqual(self.variables_under(tool, "--preload")[0][2], "0")

    def test_page_path_is_checked_before_the_program_starts(self):
        log = self.trace(holding(MIB))
        for page, reason in ("gone/page.html", "No such file"), (".", "Is a directory"), (log, "is a log"):
            self.assertIn(reason, self.run_shell("touch started", "--html", page, status=2).stderr)
        self.assertEqual([path.name for path in self.directory.iterdir()], [log])

    def test_the_text_report_comes_even_if_the_page_cannot(self):
        (self.directory / "out").mkdir()
        call = self.shell_for(holding(MIB))
        for page, script in ("out/page.html", f"{call}; rmdir out"), ("/dev/full", call):
            result = self.run_shell(script, "--html", page, status=2)
            self.assertIn(f"cannot write {page}", result.stderr)
            self.assertIn("Peak 1 MiB", words(result.stdout))

    def test_the_exit_status_is_the_programs(self):
        result = self.run_shell(f"{self.shell_for(holding(MIB))}; exit 7", status=7)
        self.assertIn("sh exited with status 7", result.stderr)
        self.assertIn("Peak", result.stdout)
        self.assertIn("wrote no log", self.run_shell("exit 5", status=5).stderr)
        self.run_shell("exit 5", status=5, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))

    def test_a_crash_is_reported_with_the_request_that_failed(self):
        program = holding(MIB)
        program.matrix(5000, 4000)
        program.call("abort")
        result = self.run_shell(f"exec {self.shell_for(program)}", "--limit", "64M", status=128 + signal.SIGABRT)
        self.assertIn("ended by signal 6", result.stderr)
        self.assertRegex(words(result.stdout), r"did not end cleanly.*80,000,000 bytes.*Cause limit")

    def waiting(self, traps, *wrapper):
        script = f"{self.shell_for(holding(MIB))}; {traps}; echo ready; while :; do sleep 0.05; done"
        return [VRAM, "run", "--simulate", "4G", *wrapper, "sh", "-c", script]

    def test_signals_reach_the_program_and_the_report_still_comes(self):
        command = self.waiting("trap 'echo checkpoint' USR1")
        with subprocess.Popen(
            command, cwd=self.directory, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as tool:
            self.assertEqual(tool.stdout.readline(), "ready\n")
            tool.send_signal(signal.SIGUSR1)
            self.assertEqual(tool.stdout.readline(), "checkpoint\n")
            tool.terminate()
            self.assertIn("Peak", tool.stdout.read())
        self.assertEqual(tool.returncode, 128 + signal.SIGTERM)

    def on_keyboard(self, command):
        """The tool's pid and its terminal, once the program is ready."""
        tool, terminal = pty.fork()
        if not tool:
            os.chdir(self.directory)
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            os.execve(VRAM, command, environment())
        read_until(terminal, b"ready")
        return tool, terminal

    def test_ctrl_c_reaches_the_program_once(self):
        tool, terminal = self.on_keyboard(self.waiting("trap 'echo caught' INT; trap 'exit 3' TERM"))
        os.kill(tool, signal.SIGSTOP)  # so that a second one could not merge with the first
        os.write(terminal, b"\x03")
        read_until(terminal, b"caught")
        os.kill(tool, signal.SIGTERM)
        os.kill(tool, signal.SIGCONT)
        shown = words(read_terminal(terminal))  # the terminal's own ^C may come before "caught" or after it
        self.assertRegex(shown, r"^(\^C ?)?vram: sh exited with status 3.*Peak")
        os.waitpid(tool, 0)

    def test_ctrl_c_reaches_a_program_in_a_group_of_its_own(self):
        tool, terminal = self.on_keyboard(self.waiting("trap 'echo caught; exit' INT", "setsid"))
        os.write(terminal, b"\x03")
        self.assertIn("caught", read_terminal(terminal))
        os.waitpid(tool, 0)

    def test_what_cannot_be_traced_is_explained_and_leaves_nothing(self):
        (self.directory / self.write("app", "#!/no/such/shell\n")).chmod(0o755)
        self.write("data", "")
        for program, reason in [
            ("nowhere", "no such program on the PATH"),
            ("app", "Did you mean ./app?"),
            ("./app", "interpreter"),
            ("./data", "Permission denied"),
            ("./gone", "No such file"),
            ("true", "must be linked with libvram"),
            ("true", "use vram run --preload"),
        ]:
            self.assertIn(reason, self.get_error("run", "--", program))
        self.assertIn("Tracing is off", self.get_error("run", "--trace", "0", "true"))
        self.assertIn('VRAM_LIMIT="9" has no unit', self.get_error("run", "true", env={"VRAM_LIMIT": 9}))
        self.assertEqual(sorted(path.name for path in self.directory.iterdir()), ["app", "data"])


class LaunchLogs(RunTest):
    def count_processes(self, *paths):
        return len(self.json("report", *paths)["processes"])

    def run_job(self, program, script="{}", **variables):
        """Runs the program without `vram run`."""
        settings = environment(VRAM_SIMULATE="4G", VRAM_TRACE=2, VRAM_TRACE_FILE="run.log", **variables)
        command = script.format(self.shell_for(program))
        subprocess.run(command, shell=True, cwd=self.directory, env=settings, stderr=subprocess.DEVNULL, check=False)

    def test_every_log_of_a_launch_is_read_by_its_name(self):
        leaky, clean = self.shell_for(holding(GIB), "leaky"), Program()
        clean.free(clean.allocate(MIB))
        script = f"{self.shell_for(clean)}; {leaky}; {self.shell_for(clean)}"
        self.assertIn("3 processes", self.run_shell(script, "--trace-file", "run.log").stdout)
        self.vram("check", "--no-leaks", "run.log", status=1)
        self.assertEqual(self.count_processes("run.log", *self.directory.glob("run.log.*")), 3)
        subprocess.run(["gzip", *self.directory.glob("run.log*")], check=True)
        self.assertEqual(self.count_processes("run.log.gz"), 3)

    def test_rerun_shows_latest_launch_and_announces_the_other(self):
        self.run_job(holding(GIB), "{0}; {0}")
        self.run_job(holding(MIB))
        self.assertEqual(self.device("run.log")["peak_live_bytes"], MIB)
        self.assertRegex(self.vram("report", "run.log").stderr, r"run\.log\.\d+: it is the log of another launch")
        self.assertNotIn("another launch", self.vram("report", *self.directory.glob("run.log*")).stderr)

    def test_each_rank_is_read_from_its_latest_launch(self):
        for size in GIB, MIB:
            for rank in 0, 1:
                self.run_job(holding(size), RANK=rank, WORLD_SIZE=2)
        self.assertEqual([each["peak_live_bytes"] for each in self.json("report", "run.log")["devices"]], [MIB, MIB])

    def test_launch_is_found_without_its_first_log(self):
        self.run_job(holding(MIB), "{0}; {0}; {0}")
        (self.directory / "run.log").unlink()
        self.assertEqual(self.count_processes("run.log"), 2)

    def test_restart_shows_latest_run_and_keeps_crashed_log(self):
        crashing = holding(GIB)
        crashing.call("abort")
        self.run_job(crashing)
        result = self.run_shell(self.shell_for(holding(MIB)), "--trace-file", "run.log")
        self.assertIn("Peak 1 MiB", words(result.stdout))
        (crashed,) = self.directory.glob("run.log.crashed-" + "?" * 16)
        self.assertEqual(self.device(crashed)["peak_live_bytes"], GIB)
        self.assertEqual((self.count_processes("run.log"), self.count_processes(".")), (1, 1))

    def test_concurrent_launch_is_announced_and_not_read(self):
        script = f"{self.shell_for(holding(MIB))}; VRAM_LAUNCH=other {self.shell_for(holding(GIB), 'other')}"
        result = self.run_shell(script, "--trace-file", "%p.log")
        self.assertIn("another launch", result.stderr)
        self.assertIn("Peak 1 MiB", words(result.stdout))

    def test_directory_is_created(self):
        result = self.run_shell(self.shell_for(holding(MIB)), "--trace-file", "logs/%j/rank%r.log")
        self.assertEqual(result.stderr, "vram: the log is kept in logs/0/rank0.log\n")

    def test_unusable_path_is_rejected_before_program_starts(self):
        self.write("input.dat", "1 2 3\n")
        for path, cause in ("input.dat", "is not a log"), ("input.dat/a.log", "Not a directory"), (".", "a directory"):
            self.assertIn(cause, self.run_shell("touch started", "--trace-file", path, status=2).stderr)
        self.assertEqual([path.read_text() for path in self.directory.iterdir()], ["1 2 3\n"])

    def test_full_disk_is_named_as_cause(self):
        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

        self.assertIn("File too large", self.run_shell("true", status=2, preexec_fn=limit_file_size).stderr)
        errors = self.run_shell(f"ulimit -f 0; {self.shell_for(holding(MIB))}", status=2).stderr
        self.assertIn("could not write the log", errors)
        self.assertNotIn("must be linked", errors)

    def test_disk_use_is_bounded_by_default(self):
        call = self.shell_for(holding(MIB))
        self.run_shell(call)
        self.assertIn("; VRAM_TRACE_MAX = 1G", self.logs()[0].read_text())
        self.assertRegex(self.run_shell(f"echo $VRAM_TRACE_MAX; {call}", "--trace-max", "none").stdout, "^none\n")

    def test_process_that_lost_its_limit_is_named(self):
        call = self.shell_for(holding(MIB))
        errors = self.run_shell(f"{call}; unset VRAM_LIMIT; {call}", "--limit", "1G").stderr
        self.assertEqual(errors.count("ran without the limit in VRAM_LIMIT"), 1)

    def test_job_limit_names_job_after_launch(self):
        script = f'test "$VRAM_JOB" = "$VRAM_LAUNCH" && {self.shell_for(holding(MIB))}'
        self.run_shell(script, "--job-limit", "1G")

    def test_resolve_never_replaces_file_that_may_have_another_writer_or_name(self):
        program = Program()
        program.new_block("wrapped", MIB)
        log = self.directory / self.trace(program, VRAM_TRACE=3)
        lines = re.sub("; Host = [^;]*", "; Host = elsewhere", log.read_text()).splitlines(keepends=True)
        running, captured = "".join(lines[:-1]), "starting\n" + "".join(lines).replace("; Buffered = 1", "")
        for text in running, captured:
            log.write_text(text)
            self.assertIn("--ended", self.vram("resolve", log, status=2).stderr)
            os.link(log, self.directory / "link")
            self.assertIn("hard links", self.vram("resolve", "--ended", log, status=2).stderr)
            self.assertEqual(log.read_text(), text)
            (self.directory / "link").unlink()
            self.vram("resolve", "--ended", log)
            self.assertIn("libvram symbol", log.read_text())


if __name__ == "__main__":
    main()
