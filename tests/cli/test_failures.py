"""Each failure in a report has its cause and what would have helped."""

import pickle

from harness import GIB, MIB, Program, ToolTest, holding, main

REQUEST = "Allocating Matrix<char> (Rows = 1, Cols = {}) buffer on DeviceId = 0; GPU Memory Free = {} MB of 8192 MB\n"


class Failures(ToolTest):
    def get_only_failure(self, log):
        (failure,) = self.device(log)["failures"]
        return failure

    def test_request_that_failed_survives_an_abort(self):
        program = holding(MIB)
        program.matrix(5000, 4000, 88)
        program.call("abort")
        report = self.json("report", self.trace(program, VRAM_LIMIT="64M", VRAM_TRACE=1))
        (device,) = report["devices"]
        self.assertEqual((report["complete"], device["allocations"], len(device["failures"])), (False, 1, 1))
        self.assert_fields(device["failures"][0], bytes=80000000, cause="limit", inferred=False, site="app.c:88")
        self.assertRegex(
            self.text("report", "run.log"), "did not end cleanly.* the peak, at the failure and at the end"
        )

    def test_suggested_limit_works(self):
        program = holding(MIB, 80000000)
        remedy = self.get_only_failure(self.trace(program, VRAM_LIMIT="64M"))["remedy"]
        self.assertRegex(remedy, "VRAM_LIMIT=78M.* lower bound")
        self.assertEqual(self.device(self.trace(program, VRAM_LIMIT="78M", VRAM_GROWTH="off"))["failures"], [])

    def test_limit_is_not_suggested_on_top_of_a_smaller_fraction(self):
        remedy = self.get_only_failure(self.trace(holding(9 * GIB), VRAM_FRACTION=0.5))["remedy"]
        self.assertIn("VRAM_LIMIT=9216M in place of VRAM_FRACTION", remedy)

    def test_gpu_left_whole_is_no_partition(self):
        program = Program()
        program.call("device", "gpu:2")
        program.allocate(3 * GIB)
        log = self.trace(program, VRAM_SIMULATE="2x4G", VRAM_PARTITIONS="1G,1G;")
        self.assertIn("VRAM_LIMIT=3G", self.text("fit", log))

    def test_no_limit_is_suggested_beyond_the_gpu(self):
        failure = self.get_only_failure(self.trace(holding(20 * GIB), VRAM_LIMIT="1G"))
        self.assertIn("No limit is high enough", failure["remedy"])

    def test_full_partition(self):
        failure = self.get_only_failure(self.trace(holding(GIB, MIB), VRAM_PARTITIONS="1G,1G"))
        self.assertIn("this partition to 1025M", failure["remedy"])

    def test_fragmentation_gives_the_largest_free_block(self):
        program = holding(*[16 * MIB] * 4)
        program.free(1, 3)
        program.allocate(20 * MIB)
        log = self.trace(program, VRAM_LIMIT="64M", VRAM_GROWTH="off")
        self.assertIn(
            "fragmentation. 32 MiB is free, but the largest free block is 16 MiB", self.text("report", log)
        )
        self.assert_fields(self.device(log)["at_failure"], live_bytes=32 * MIB, largest_hole_bytes=16 * MIB)

    def test_full_gpu_names_who_filled_it(self):
        program = Program()
        program.free(*[program.allocate(64 * MIB, 41) for _ in range(17)][:16])
        log = self.trace(program, VRAM_SIMULATE="1G")
        self.assertEqual(self.get_only_failure(log)["cause"], "device")
        self.assert_fields(self.device(log)["at_failure"]["owners"][0], site="app.c:41", bytes=GIB, blocks=16)
        self.assertIn("Held at the peak and at the failure", self.text("report", log))

    def test_virtual_memory_is_not_suggested_for_free_blocks_smaller_than_its_pages(self):
        program = holding(*[4096] * 4096)
        program.free(*range(1, 4097, 2))
        program.allocate(4 * MIB)
        failure = self.get_only_failure(self.trace(program, VRAM_LIMIT="16M"))
        self.assert_fields(failure, cause="fragmentation", from_growth=False)
        self.assertNotIn("VRAM_VIRTUAL", failure["remedy"])

    def test_failure_during_steady_growth_leads_with_the_growth(self):
        for continues_after_failure in False, True:
            program = Program()
            for _ in range(200 if continues_after_failure else 52):
                program.mark()
                program.allocate(MIB, 7)
                program.allocate(256 * 1024, 7)
            log = self.trace(program, VRAM_LIMIT="64M")
            failure = self.device(log)["failures"][0]
            self.assertTrue(failure["from_growth"])
            self.assertRegex(failure["explanation"], r"^Memory grew \+1.25 MiB per step .* from app.c:7")
            self.assertNotRegex(failure["remedy"], "VRAM_")
            self.assertRegex(self.text("report", log), "Steady growth ran gpu:0 out of memory.* Cause growth")
            self.assertIn("through steady growth, from app.c:7", self.text("check", log, status=1))

    def test_unmarked_growth_keeps_the_suggestion_for_a_large_set_up(self):
        program = Program()
        for _ in range(65):
            program.allocate(MIB, 7)
        remedy = self.get_only_failure(self.trace(program, VRAM_LIMIT="64M"))["remedy"]
        self.assertRegex(remedy, "^Free or bound what app.c:7 allocates. If all of it is needed: .*VRAM_LIMIT=65M")

    def test_small_leak_is_not_the_cause_of_an_oversized_request(self):
        program = Program()
        for _ in range(20):
            program.mark()
            program.allocate(MIB, 7)
        program.allocate(99 * GIB)
        self.assertFalse(self.get_only_failure(self.trace(program))["from_growth"])

    def test_failure_is_recovered_only_by_freeing_and_retrying_its_size(self):
        for retry_size, is_recovered in (40 * MIB, True), (MIB, False):
            program = holding(40 * MIB)
            program.allocate(40 * MIB, 2)
            program.free(1)
            program.free(program.allocate(retry_size, 3))
            log = self.trace(program, VRAM_LIMIT="64M")
            self.assertEqual(self.get_only_failure(log)["recovered"], is_recovered)
            self.assertEqual(self.device(log)["at_failure"] is None, is_recovered)
            self.assertEqual("Out of memory" in self.text("report", log), not is_recovered)
            self.assertEqual("Latest failures" in self.text("watch", log), not is_recovered)
            self.vram("check", log, status=0 if is_recovered else 1)
        self.assertFalse(self.get_only_failure(self.trace(holding(MIB, MIB), VRAM_FAIL_AT=1))["recovered"])

    def test_fatal_failure_is_reported_after_many_recovered_ones(self):
        program, cache = Program(), []
        for _ in range(1200):
            cache = cache or [program.allocate(40 * MIB, 1)]
            program.allocate(40 * MIB, 2)
            program.free(cache.pop())
            cache.append(program.allocate(40 * MIB, 2))
        program.allocate(41 * MIB, 9)
        device = self.device(self.trace(program, VRAM_LIMIT="64M"))
        self.assertEqual((device["failure_count"], device["failures"][-1]["site"]), (1201, "app.c:9"))
        self.assertEqual(device["at_failure"]["when"], device["failures"][-1]["when"])

    def test_absurd_request_is_reported_as_oversized(self):
        failure = self.get_only_failure(self.trace(holding(2**64 - 2)))
        self.assertEqual(failure["bytes"], 2**64 - 2)
        self.assertIn("Check how the size is computed", failure["remedy"])

    def test_injected_failure(self):
        failure = self.get_only_failure(self.trace(holding(1, 1), VRAM_FAIL_AT=2))
        self.assertEqual(failure["cause"], "injected")
        self.assertIn("VRAM_FAIL_AT", failure["remedy"])

    def test_memory_held_outside_the_pool(self):
        answer = (
            f"Failed DeviceId = 0; GPU Memory Free = 2900 MB of 8192 MB; Rows = 1; Cols = {4 * GIB}; "
            f"Bytes = {4 * GIB}; Cause = outside; Used = 0; Reserved = 0; LargestHole = 0; Outside = {5 * GIB}\n"
        )
        failure = self.get_only_failure(self.write("busy.log", REQUEST.format(4 * GIB, 2900) + answer))
        self.assert_fields(failure, cause="outside", outside_bytes=5 * GIB)
        self.assertIn("5 GiB of the GPU's 8 GiB is held outside the pool", failure["explanation"])

    def test_pytorchs_own_causes(self):
        idle = {"address": GIB, "total_size": 8 * GIB, "segment_pool_id": (1, 0), "blocks": []}
        for segments, free, output in (
            ([idle], MIB, "8 GiB was unused, but in the private pools"),
            ([], 7 * GIB, "fraction"),
        ):
            history = [{"action": "oom", "size": 2 * GIB, "device_free": free}]
            log = self.write("oom.pickle", pickle.dumps({"segments": segments, "device_traces": [history]}))
            failure = self.get_only_failure(log)
            self.assertIn(output, failure["explanation"])
            self.assertIn("torch.cuda.", failure["remedy"])

    def test_unanswered_request_is_inferred(self):
        self.assert_fields(
            self.get_only_failure(self.write("a.log", REQUEST.format(GIB, 98))), cause="device", inferred=True
        )
        self.assert_fields(
            self.get_only_failure(self.write("b.log", REQUEST.format(MIB, 98))), cause="unknown", inferred=True
        )

    def test_very_many_failures_are_counted_and_quiet_ones_hide_no_other(self):
        program = holding(MIB)
        for _ in range(1500):
            program.allocate(GIB, 2, quiet=True)
        for line in range(1500):
            program.allocate(GIB, 10 + line % 5)
        log = self.trace(program, VRAM_LIMIT="64M")
        device = self.device(log)
        self.assertEqual((device["failure_count"], len(device["failures"])), (3000, 2000))
        self.assertEqual(device["at_failure"]["when"]["event"], 1502)
        text = self.vram("report", log).stdout
        self.assertRegex(text, r"Failure +1 GiB .* from app.c:10")
        self.assertIn("of 3,000 in all", text)
        self.assertLess(len(text.splitlines()), 50)


if __name__ == "__main__":
    main()
