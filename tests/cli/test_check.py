"""`vram check` as a gate."""

import os
import subprocess

from harness import GIB, KIB, MIB, Program, ToolTest, environment, holding, main


def make_stepping_run(leaked_bytes, steps=100):
    """Its first step sets up a cache, which it frees at the end."""
    program = Program()
    for step in range(steps):
        program.mark()
        if step == 0:
            program.allocate(10 * MIB, 5)
        block = program.allocate(leaked_bytes or 800 * KIB, 30, "halo.c")
        if not leaked_bytes:
            program.free(block)
    program.free(1)
    return program


class Check(ToolTest):
    def get_outcomes(self, *arguments, status):
        result = self.json("check", *arguments, status=status)
        self.assertEqual(result["ok"], status == 0)
        return {check["check"]: check["outcome"] for check in result["checks"]}

    def test_peak_may_equal_its_bound(self):
        log = self.trace(holding(3 * MIB, MIB))
        self.vram("check", log, "--max-peak", "4M")
        self.assertIn("app.c:1", self.text("check", log, "--max-peak", f"{4 * MIB - 1}B", status=1))

    def test_peak_is_bounded_for_each_process_and_device(self):
        program = holding(3 * MIB)
        program.call("device", "gpu:1")
        program.allocate(4 * MIB)
        logs = [self.trace(program, name, VRAM_SIMULATE="2x1G") for name in ("a.log", "b.log")]
        self.vram("check", *logs, "--max-peak", "4M")
        checks = self.json("check", *logs, "--max-peak", "3M", status=1)["checks"]
        self.assertEqual([check["device"] for check in checks if check["outcome"] == "failed"], ["gpu:1", "gpu:1"])

    def test_leak_is_named(self):
        log = self.trace(holding(1))
        self.vram("check", log)
        self.assertIn("never freed 1 byte in 1 block, all from app.c:1", self.text("check", log, "--no-leaks", status=1))

    def test_leaks_are_unknown_when_tracing_stopped_early(self):
        program = Program()
        program.call("level", 2)
        block = program.allocate(MIB)
        program.call("level", 0)
        program.free(block)
        log = self.trace(program, VRAM_TRACE=None)
        self.assertIn("leaks are unknown", self.get_error("check", log, "--no-leaks"))
        self.assertNotIn("Never freed", self.text("report", log))

    def test_part_of_a_run_passes_only_if_allowed_and_states_so(self):
        late, early = Program(), Program()
        late.call("level", 0)
        late.allocate(MIB)
        late.call("level", 2)
        early.call("level", 2)
        for program in late, early:
            program.allocate(MIB)
        early.call("level", 0)
        for program in late, early:
            log = self.trace(program, VRAM_TRACE=None)
            self.assertEqual(self.get_outcomes(log, "--max-peak", "1G", status=2)["peak"], "unanswered")
            self.assertIn("only part", self.text("check", log, "--max-peak", "1G", "--allow-gaps"))
        self.assertNotIn("only part", self.text("check", self.trace(holding(MIB))))

    def test_slow_leak_fails_until_it_is_fixed(self):
        gate = ("--max-growth", "0", "--warmup", "5")
        output = self.text("check", self.trace(make_stepping_run(800 * KIB)), *gate, status=1)
        self.assertIn('+800 KiB per step over 94 steps of mark "step", from halo.c:30', output)
        self.vram("check", "run.log", "--max-growth", "800K", "--warmup", "5")
        self.vram("check", self.trace(make_stepping_run(0)), *gate)

    def test_set_up_in_the_first_step_is_not_growth(self):
        self.vram("check", self.trace(make_stepping_run(0)), "--max-growth", "0")

    def test_plain_check_fails_steady_growth_and_lists_unchecked_items(self):
        log = self.trace(make_stepping_run(KIB))
        result = self.json("check", log, status=1)
        self.assertEqual([item["check"] for item in result["not_checked"]], ["peak", "leaks"])
        self.assertRegex(self.text("check", log, status=1), "FAILED growth .* halo.c:30.* skipped leaks Not checked")
        self.vram("check", log, "--max-peak", "1G", status=1)
        self.vram("check", log, "--allow-leak", "halo.c")
        self.assertIn("skipped growth", self.text("check", log, "--allow-growth"))
        self.assertRegex(self.text("check", self.trace(holding(MIB))), "skipped growth .* too short")

    def test_less_than_a_byte_per_step_is_still_growth(self):
        program = Program()
        for step in range(40):
            program.mark()
            if step % 4 == 0:
                program.allocate(1)
        self.vram("check", self.trace(program), "--max-growth", "0", status=1)

    def test_growth_that_the_log_cannot_tell_is_never_a_pass(self):
        level_one = self.trace(make_stepping_run(KIB), VRAM_TRACE=1)
        self.assertIn("VRAM_TRACE=2", self.get_error("check", level_one, "--max-growth", "1M"))
        log = self.trace(make_stepping_run(KIB, steps=6))
        self.assertIn("--warmup", self.get_error("check", log, "--max-growth", "0", "--warmup", "5"))
        self.assertIn("--step", self.get_error("check", log, "--max-growth", "0", "--step", "epoch"))
        outcomes = self.get_outcomes(log, "--max-growth", "0", "--warmup", str(2**63), "--no-leaks", status=2)
        self.assert_fields(outcomes, growth="unanswered", leaks="failed")

    def test_caching_is_not_a_leak(self):
        program = Program()
        for _ in range(50):
            program.mark()
            program.free(*[program.allocate(size * 700 * KIB, size) for size in range(1, 20)])
        pooled = self.device(self.trace(program))
        self.vram("check", "run.log", "--no-leaks", "--max-growth", "0")
        unpooled = self.device(self.trace(program, VRAM_POOL="off"))
        self.assertEqual(pooled["peak_live_bytes"], unpooled["peak_live_bytes"])
        self.assertLess(pooled["peak_reserved_bytes"], 1.5 * pooled["peak_live_bytes"])

    def test_failed_allocation_fails_unless_allowed_or_expected(self):
        log = self.trace(holding(MIB, 99 * GIB))
        self.assertEqual(self.get_outcomes(log, status=1)["failures"], "failed")
        self.vram("check", log, "--allow-failures")
        program = holding(MIB)
        program.allocate(99 * GIB, quiet=True)
        self.vram("check", self.trace(program))

    def test_crash_fails_unless_allowed(self):
        program = holding(MIB)
        program.call("abort")
        log = self.trace(program)
        self.assertEqual(self.get_outcomes(log, "--max-peak", "1G", status=1)["complete"], "failed")
        self.vram("check", log, "--allow-incomplete")

    def test_example_passes_until_it_leaks(self):
        def check_solver(*flags, status):
            settings = environment(VRAM_SIMULATE="2G", VRAM_TRACE=2, VRAM_TRACE_FILE=self.directory / "solver.log")
            subprocess.run([os.environ["TEST_SOLVER"], *flags], env=settings, check=True, capture_output=True)
            return self.text("check", "solver.log", "--max-growth", "0", "--warmup", "1", status=status)

        check_solver(status=0)
        self.assertRegex(check_solver("--leak", status=1), r"per step .* from \S*solver\.c:\d+")


if __name__ == "__main__":
    main()
