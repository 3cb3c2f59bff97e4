"""Pinned and managed memory, what graphs keep, and logs of preloaded programs."""

from harness import GIB, MIB, Program, ToolTest, main
from made_logs import MadeLog


class Kinds(ToolTest):
    def test_pinned_and_managed_memory_are_no_part_of_a_gpu(self):
        for rank in range(2):
            log = MadeLog(f"; Rank = {rank}", pid=rank + 1, devices=(0, -2, -4))
            for device, size in (-2, 8 * GIB), (-4, GIB), (0, MIB):
                log.allocate(size, device=device)
            self.made(log, f"job/{rank}.log")
        report = self.json("report", "job")
        self.assertEqual(
            [(device["device"], device["peak_live_bytes"]) for device in report["devices"]],
            [("gpu:0", MIB), ("managed:1", GIB), ("pinned:0", 8 * GIB)] * 2,
        )
        self.assertEqual(report["imbalance"]["highest_peak_bytes"], MIB)
        self.vram("check", "job", "--max-peak", "1M", "--device", "gpu:*")
        self.assertIn("pinned:0 peaks", self.text("check", "job", "--max-peak", "1G", "--device", "pinned:0", status=1))

    def test_limit_that_would_help_is_that_of_the_kind(self):
        for device, variable in ("pinned:0", "VRAM_PINNED_LIMIT"), ("managed:0", "VRAM_MANAGED_LIMIT"):
            program = Program()
            program.call("device", device)
            program.allocate(100 * MIB)
            (failure,) = self.device(self.trace(program, **{variable: "64M"}))["failures"]
            self.assertIn(f"{variable}=100M", failure["remedy"])

    def test_what_a_graph_keeps_is_shown_and_is_no_leak(self):
        log = MadeLog()
        log.allocate(3 * MIB, keys="; Kind = graph")
        log.free(log.allocate(MIB))
        name = self.made(log)
        device = self.device(name)
        self.assertEqual((device["at_peak"]["graph_bytes"], device["leaked_bytes"]), (3 * MIB, 0))
        self.assertIn("Of which 3 MiB held by graphs", self.text("report", name))
        self.vram("check", name, "--no-leaks")

    def test_most_that_graphs_held_need_not_be_at_the_peak(self):
        log = MadeLog()
        log.free(log.allocate(9 * MIB))
        for size in 3 * MIB, MIB:
            log.free(log.allocate(size, keys="; Kind = graph"))
        name = self.made(log)
        self.assertEqual(self.device(name)["peak_graph_bytes"], 3 * MIB)
        self.assertIn("Graphs 3 MiB at most", self.text("report", name))


class Preloaded(ToolTest):
    def test_library_that_leaks_is_named_and_no_pool_is_mentioned(self):
        log = MadeLog("; Preload = 1")
        log.allocate(GIB, "/opt/app+0x10", keys=f"; Reserved = {GIB}")
        for step in range(10):
            log.mark("step", "; Depth = 1")
            log.allocate(MIB, "/opt/app+0x30", f"/opt/libsolver.so.2+0x{20 + step % 2}")
        name = self.made(log)
        device = self.device(name, "--by", "module")
        self.assertEqual([owner["module"] for owner in device["at_end"]["owners"]], ["/opt/app", "/opt/libsolver.so.2"])
        self.assertIn(
            '+1 MiB per step over 9 steps of mark "step", most of all from /opt/libsolver.so.2 at', self.text("report", name, "--by", "module")
        )
        self.assertNotRegex(self.text("report", name), "(?i)pool|reserved|vram fit|vram_mark")

    def test_driver_but_no_allocation(self):
        output = self.get_error("report", self.made(MadeLog("; Preload = 1")))
        self.assertIn("loaded the CUDA driver, but no allocation was seen. It may", output)


if __name__ == "__main__":
    main()
