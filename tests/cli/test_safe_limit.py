"""vram fit's safe limit: programs are run again under it."""

import os
import pickle
import random
import re
import subprocess
from pathlib import Path

from harness import GIB, KIB, MIB, VRAM, Program, ToolTest, environment, holding, main
from made_logs import MadeLog
from test_fit import make_varied_program
from test_replay import RMM_HEADER


class SafeLimit(ToolTest):
    def threaded(self, kind, **variables):
        command = [os.path.abspath(os.environ["TEST_THREADED"]), kind, "7"]
        variables = environment(VRAM_SIMULATE="16G", **variables)
        return subprocess.run(command, cwd=self.directory, env=variables, capture_output=True, check=False).returncode

    def test_threads_run_twenty_times_of_twenty_under_it(self):
        for kind, level in ("lockstep", 1), ("free", 2), ("handover", 2), ("streams", 1), ("one_by_one", 2):
            with self.subTest(kind):
                self.threaded(kind, VRAM_TRACE=level, VRAM_TRACE_FILE="run.log")
                result = self.json("fit", "run.log")
                self.assertGreater(result["safe_limit_bytes"], result["smallest_limit_bytes"])
                statuses = [self.threaded(kind, VRAM_LIMIT=f"{result['safe_limit_bytes']}B") for _ in range(20)]
                self.assertEqual(statuses, [0] * 20)
        self.assertRegex(self.text("fit", "run.log"), r"^VRAM_LIMIT=\w+ .* is a safe limit.* since 4 threads")

    def test_alignments_trims_and_guards_are_replayed_as_they_happened(self):
        cases = [({"aligned": True}, {}), ({"trims": True}, {}), ({}, {"VRAM_DEBUG": "guard"})]
        for seed, (options, settings) in enumerate(cases * 2):
            with self.subTest(seed):
                program = make_varied_program(seed, **options)
                result = self.json("fit", self.trace(program, VRAM_TRACE=1 + seed // 3, **settings))
                limit = result["safe_limit_bytes"]
                self.assertEqual(limit, result["smallest_limit_bytes"])
                rerun = self.device(self.trace(program, VRAM_LIMIT=f"{limit}B", **settings))
                same = {key: rerun[key] for key in ("peak_reserved_bytes", "driver_allocations")}
                self.assert_fields(self.json("replay", "run.log"), failure_count=0, allocations=150, **same)

    def test_partitions_run_under_it_though_each_ones_synchronizations_change_the_other(self):
        for seed in range(24):
            draw, program, live = random.Random(seed), Program(), []
            for turn in range(60):
                program.call("device", f"gpu:{turn % 2}")
                for _ in range(3):
                    live.append(program.allocate(draw.randrange(1, 4000) << draw.randrange(4, 15)))
                    if len(live) > 16:
                        program.free(live.pop(draw.randrange(len(live))))
            devices = self.json("fit", self.trace(program, VRAM_PARTITIONS="2G,2G"))["devices"]
            sizes = ",".join(f"{device['safe_limit_bytes']}B" for device in devices)
            rerun = self.json("report", self.trace(program, VRAM_PARTITIONS=sizes))["devices"]
            self.assertEqual([device["failure_count"] for device in rerun], [0, 0], seed)

    def test_allows_for_a_capture_that_cannot_reuse_what_its_stream_has_pending(self):
        log, stream = MadeLog(device="; Growth = off", limit=GIB), "; Stream = 0x10"
        log.free(log.allocate(100 * MIB, keys=stream))
        captured = [log.allocate(size * MIB, keys=stream) for size in (60, 150)]
        self.assertLess(self.json("fit", self.write("eager.log", log.text()))["safe_limit_bytes"], 310 * MIB)
        log.free(*captured)
        log.allocate(210 * MIB, keys="; Kind = graph")
        self.assertGreater(self.json("fit", self.write("graph.log", log.text()))["safe_limit_bytes"], 310 * MIB)

    def threads_log(self, calls):
        """From (thread, action, block, MiB)."""
        rows = [f"{thread},00:00:00.000001,{verb},{block:#x},{size * MIB},0x0\n" for thread, verb, block, size in calls]
        return self.write("rmm.csv", RMM_HEADER + "".join(rows))

    def test_allows_for_every_thread_at_its_peak_but_not_for_thousands(self):
        def in_turn(count):
            calls = [(thread, verb, 4096, 100) for thread in range(1, count + 1) for verb in ("allocate", "free")]
            return self.json("fit", self.threads_log(calls))

        self.assertEqual(in_turn(4)["smallest_limit_bytes"], 100 * MIB)
        self.assertTrue(400 * MIB <= in_turn(4)["safe_limit_bytes"] <= 500 * MIB)
        self.assertTrue(1600 * MIB <= in_turn(1000)["safe_limit_bytes"] <= 2000 * MIB)

    def test_producer_may_get_eight_blocks_further_ahead_but_no_more(self):
        calls = [call for n in range(1, 500) for call in ((1, "allocate", n << 12, 64), (2, "free", n << 12, 64))]
        self.assertTrue(9 * 64 * MIB <= self.json("fit", self.threads_log(calls))["safe_limit_bytes"] < 11 * 64 * MIB)

    def test_allows_for_streams_that_are_still_busy(self):
        """A wait for a busy stream puts blocks elsewhere, so the safe limit is more than headroom on the smallest."""
        ratios = []
        for seed in range(6):
            draw, rows, live = random.Random(seed), [], {}
            for block in range(1, 300):
                slot = draw.randrange(14)
                calls = [("free", *live[slot])] if slot in live else []
                live[slot] = block << 32, draw.randrange(1, 4000) << draw.randrange(6, 15)
                for verb, address, size in *calls, ("allocate", *live[slot]):
                    rows.append(f"1,00:00:00.000001,{verb},{address:#x},{size},{16 * (1 + slot % 3):#x}\n")
            result = self.json("fit", self.write("rmm.csv", RMM_HEADER + "".join(rows)))
            ratios.append(result["safe_limit_bytes"] / result["smallest_limit_bytes"])
        self.assertGreater(sum(ratios) / len(ratios), 1.36)

    def test_log_that_lacks_calls_or_their_details_gets_a_margin_and_a_note(self):
        killed = holding(64 * MIB)
        killed.call("abort")
        early = re.sub(r"; PidStart = \d+", "", (self.directory / self.trace(holding(64 * MIB), VRAM_TRACE=1)).read_text())
        for log, note in [
            (self.trace(killed), "only part of a run"),
            (self.write("early.log", early), "no record of threads, streams, alignments or trims"),
            (self.threads_log([(1, "allocate", 4096, 64)]), "models libvram's pool"),
        ]:
            result = self.json("fit", log)
            self.assert_fields(result, smallest_limit_bytes=64 * MIB, safe_limit_bytes=72 * MIB)
            self.assertIn(note, " ".join(result["notes"]))

    def test_many_stream_handles_take_little_memory(self):
        rows = [f"1,00:00:00.000001,{verb},0x1000,4096,{16 * stream:#x}\n"
                for stream in range(1, 16001) for verb in ("allocate", "free")]
        command = [VRAM, "fit", self.write("rmm.csv", RMM_HEADER + "".join(rows))]
        with subprocess.Popen(command, cwd=self.directory, env=environment(), stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        self.assertEqual(status, 0)
        if b"asan" not in Path(VRAM).read_bytes():  # whose quarantine keeps freed memory
            self.assertLess(usage.ru_maxrss * KIB, 100 * MIB)

    def test_margin_for_a_snapshot_with_an_older_block_is_in_proportion(self):
        segment = {"address": GIB, "total_size": 8 * GIB, "blocks": [{"size": 36, "state": "active_allocated"}]}
        history = [{"action": action, "addr": 2 * GIB, "size": GIB, "stream": 0} for action in ("alloc", "free_completed")]
        (self.directory / "s.pickle").write_bytes(pickle.dumps({"segments": [segment], "device_traces": [history]}))
        result = self.json("fit", "s.pickle")
        self.assertTrue(GIB < result["smallest_limit_bytes"] < result["safe_limit_bytes"] < 1.2 * GIB)

    def test_covers_a_peak_that_rotation_has_dropped(self):
        program = Program()
        program.free(program.allocate(GIB))
        for _ in range(300):
            program.free(program.allocate(KIB))
        self.assertGreater(self.json("fit", self.trace(program, VRAM_TRACE_MAX="16K"))["safe_limit_bytes"], GIB)

    def test_covers_what_the_pool_reserved_while_tracing_was_off(self):
        program = holding()
        program.call("level", 2)
        program.allocate(MIB)
        program.call("level", 0)
        program.free(program.allocate(48 * MIB))  # a pool of this size keeps its regions
        program.call("level", 2)
        program.allocate(MIB)
        log = self.trace(program, VRAM_TRACE=None)
        self.assertGreater(self.json("fit", log)["safe_limit_bytes"], 48 * MIB)
        self.assertIn("is a safe limit for as much of the run as the log shows", self.text("fit", log))

    def test_blocks_that_were_freed_while_tracing_was_off_are_not_held(self):
        program = Program()
        program.call("level", 2)
        program.allocate(512)
        block = program.allocate(GIB)
        program.call("level", 0)
        program.free(block - 1, block)
        program.call("level", 2)
        program.allocate(GIB + MIB)
        self.assertEqual(self.json("replay", self.trace(program, VRAM_TRACE=None))["peak_live_bytes"], GIB + MIB)

    def test_allows_for_what_a_quiet_failure_does_to_the_pool(self):
        for seed in range(8):
            program = make_varied_program(seed, probes=True)
            result = self.json("fit", self.trace(program))
            self.assertGreater(result["safe_limit_bytes"], result["smallest_limit_bytes"])
            self.assertIn("VRAM_QUIET", result["notes"][0])
            rerun = self.device(self.trace(program, VRAM_LIMIT=f"{result['safe_limit_bytes']}B"))
            self.assertEqual(rerun["allocations"], 150)

    def test_log_with_failures_gives_only_a_lower_bound(self):
        log = self.trace(holding(*[GIB] * 4), VRAM_LIMIT="2G")
        self.assert_fields(self.json("fit", log), smallest_limit_bytes=3 * GIB, safe_limit_bytes=None)
        self.assertRegex(self.text("fit", log, "--card", "16G"), "only a lower bound.* holds at most 4 such")
        self.assertIn("lower bound", self.text("replay", log, "--limit", "3G"))


if __name__ == "__main__":
    main()
