"""Memory outside the pool."""

from harness import GIB, MIB, ToolTest, holding, main
from made_logs import MadeLog, rotated_after


def make_untracked_leak_log(per_step=200 * MIB, sampled=False, others=None, **options):
    log = MadeLog(**options)
    for step in range(21):
        log.mark()
        outside_mib = 500 + step * per_step // MIB
        log.untracked_bytes = outside_mib * MIB
        if sampled:
            others_mib = others(step) if others else 0
            log.outside(outside_mib - others_mib, others_mib, split=bool(others))
        log.free(log.allocate(100 * MIB + step * 4097))
    return log.text()


class Untracked(ToolTest):
    def test_from_samples_or_from_the_free_counter(self):
        for sampled in True, False:
            log = self.write("run.log", make_untracked_leak_log(sampled=sampled))
            outside = self.device(log)["outside"]
            self.assert_fields(outside, grows=True, inferred=not sampled, peak_own_bytes=None)
            self.assert_fields(outside, first_bytes=500 * MIB, peak_bytes=4500 * MIB, bytes_per_step=200 * MIB)
            text = self.text("report", log)
            self.assertIn("grew from 500 MiB to 4.39 GiB, about +200 MiB per step", text)
            self.assertRegex(text, "4.39 GiB ┤.*█ outside")

    def test_context_that_stays_as_it_is_gives_no_warning(self):
        log = self.write("run.log", make_untracked_leak_log(per_step=0))
        self.assert_fields(self.device(log)["outside"], grows=False, peak_bytes=500 * MIB)
        self.assertEqual(self.vram("check", log).stderr, "")
        self.assertIn("Outside 500 MiB at most", self.text("report", log))

    def test_output_states_whose_growth_it_is(self):
        for others, output in (
            (lambda step: 256, "in this process"),
            (lambda step: step * 200, "other processes'"),
        ):
            log = self.write("run.log", make_untracked_leak_log(sampled=True, others=others))
            (warning,) = self.json("report", log)["warnings"]
            self.assertIn(output, warning)

    def test_only_its_own_flag_gates_it(self):
        log = self.write("run.log", make_untracked_leak_log())
        others = "--max-peak", "200M", "--max-growth", "0", "--no-leaks", "--baseline", log
        self.assertIn("outside the pool on gpu:0 grew", self.vram("check", log, *others).stderr)
        self.vram("check", log, "--max-outside", "4500M")
        self.assertIn("4.39 GiB at most", self.text("check", log, "--max-outside", "4499M", status=1))

    def test_free_counter_under_a_limit_states_nothing_until_the_gpu_is_fuller(self):
        log = self.write("run.log", make_untracked_leak_log(limit=GIB))
        self.assertIsNone(self.device(log)["outside"])
        self.assertIn("unknown", self.get_error("check", log, "--max-outside", "1G"))
        log = self.write("run.log", make_untracked_leak_log(limit=78 * GIB))
        self.assertEqual(self.device(log)["outside"]["peak_bytes"], 4500 * MIB)

    def test_pools_own_overheads_are_not_outside(self):
        for settings in {}, {"VRAM_TRACE": 1}, {"VRAM_LIMIT": "1G"}, {"VRAM_DEBUG": "guard"}, {"VRAM_POOL": "off"}:
            outside = self.device(self.trace(holding(*[1] * 5000, 300 * MIB + 1), **settings))["outside"]
            self.assertFalse(outside and outside["peak_bytes"], settings)

    def test_rotated_log_keeps_the_most_that_was_outside(self):
        log = rotated_after(0)
        log.outside(900, 0)
        log.outside(500, 0)
        self.vram("check", self.made(log), "--max-outside", "900M")
        self.vram("check", "run.log", "--max-outside", "899M", status=1)

    def test_every_partition_has_its_gpus_samples(self):
        log = MadeLog(devices=(0, 1), limit=GIB)
        log.lines[2] = log.lines[2].replace("GPU-2", "GPU-1")
        log.outside(1024, 0)
        log.allocate(MIB, device=1)
        self.assertEqual(self.device(self.made(log))["outside"]["peak_bytes"], GIB)


if __name__ == "__main__":
    main()
