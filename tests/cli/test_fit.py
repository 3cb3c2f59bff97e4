"""vram fit: a smallest limit, and how many such processes share a GPU."""

import json
import random
import subprocess

from harness import GIB, MIB, VRAM, Program, ToolTest, environment, holding, main
from made_logs import MadeLog, with_a_leaking_library
from test_replay import on_partitions


def random_trace(seed):
    """Peaks at 1 to 2 GiB, where fit works in steps of 1 MiB."""
    draw = random.Random(seed)
    lines, live = [], []
    for block in range(1, 60):
        lines.append(f"a {block} {draw.randrange(20, 200) * MIB}\n")
        live.append(block)
        if len(live) > 10:
            lines.append(f"f {live.pop(draw.randrange(len(live)))}\n")
    return "".join(lines)


def make_varied_program(seed, aligned=False, trims=False, probes=False):
    draw = random.Random(seed)
    program, live = Program(), []
    for _ in range(150):
        size = draw.randrange(1, 4000) << draw.randrange(4, 14)
        if aligned:
            program.call("aligned", 1 << draw.randrange(9, 23))
            program.blocks += 1
            program.call(program.blocks, size, "app.c", 1)
        else:
            program.allocate(size)
        live.append(program.blocks)
        if len(live) > 12:
            program.free(live.pop(draw.randrange(len(live))))
        if trims and draw.random() < 0.2:
            program.call("trim")
        if probes and draw.random() < 0.2:
            program.allocate(1 << 40, quiet=True)
    return program


class Fit(ToolTest):
    def fits(self, limit, *arguments):
        command = [VRAM, "replay", *arguments, "--limit", f"{limit}B", "--json"]
        result = subprocess.run(command, cwd=self.directory, env=environment(), capture_output=True, check=False)
        return json.loads(result.stdout)["ok"]

    def test_blocks_that_are_all_kept_need_just_their_sum(self):
        log = self.trace(holding(3 * GIB, GIB))
        self.assertEqual(self.json("fit", log)["smallest_limit_bytes"], 4 * GIB)
        self.assertIn("VRAM_LIMIT=4G (4 GiB) is the smallest limit found, and safe", self.text("fit", log))
        self.assertEqual(self.json("fit", self.write("t", "a 1 1\n"))["smallest_limit_bytes"], 1024)

    def test_finds_limits_that_lie_below_limits_that_fail(self):
        non_monotonic_count = 0
        for seed in range(8):
            arguments = self.write("t", random_trace(seed)), "--growth", "off"
            (device,) = self.json("fit", *arguments)["devices"]
            limit = device["smallest_limit_bytes"]
            self.assertTrue(self.fits(limit, *arguments))
            lower = range(limit - MIB, device["needed_bytes"], -9 * MIB)
            self.assertEqual([other for other in lower if self.fits(other, *arguments)], [])
            non_monotonic_count += not all(self.fits(limit + above * MIB, *arguments) for above in (16, 32, 64))
        self.assertTrue(non_monotonic_count, "every larger limit worked, so these traces no longer test the search")

    def test_common_limit_works_for_every_process(self):
        for first in range(0, 12, 3):
            traces = [self.write(f"t{seed}", random_trace(seed)) for seed in range(first, first + 3)]
            result = self.json("fit", *traces, "--growth", "off")
            self.assertTrue(self.fits(result["smallest_limit_bytes"], *traces, "--growth", "off"))
            for trace, device in zip(traces, result["devices"], strict=True):
                self.assertTrue(self.fits(device["smallest_limit_bytes"], trace, "--growth", "off"))

    def test_sixteen_small_ranks_share_a_gpu(self):
        log = self.trace(holding(MIB), VRAM_SIMULATE="40G")
        self.assert_fields(self.json("fit", log, "--card", "40G"), processes_per_card=79, context_bytes=512 * MIB)
        self.assertEqual(self.json("fit", log, "--card", "40G", "--context", "1023M")["processes_per_card"], 40)
        self.assertIn(
            "holds 79 such processes, allowing each 1 MiB and a CUDA context of 512 MiB",
            self.text("fit", log, "--card", "40G"),
        )
        self.assertIn("holds no such process", self.text("fit", log, "--card", "512M", status=1))

    def test_process_takes_its_share_outside_the_pool_too(self):
        def fit_on_gpu(log, *flags, status=0):
            result = self.json("fit", self.write("made.log", log.text()), "--card", "36G", *flags, status=status)
            return result["processes_per_card"], result["outside_bytes"] // MIB, len(result["notes"])

        self.assertEqual(fit_on_gpu(with_a_leaking_library()), (4, 8500, 0))
        self.assertEqual(fit_on_gpu(with_a_leaking_library(split=False), status=1), (0, 38500, 1))
        self.assertEqual(fit_on_gpu(with_a_leaking_library(split=False), "--context", "300M"), (4, 8300, 1))

    def test_preloaded_log_needs_its_peak_and_no_more_unless_it_is_pooled(self):
        log = MadeLog(header="; Preload = 1")
        large = []
        for _ in range(8):
            large.append(log.allocate(20 * MIB))
            log.allocate(4 * MIB)
        log.free(*large)
        log.allocate(160 * MIB)
        name = self.write("made.log", log.text())
        self.assert_fields(self.json("fit", name), smallest_limit_bytes=192 * MIB, safe_limit_bytes=192 * MIB)
        self.assertGreater(self.json("fit", name, "--pool", "on", "--growth", "off")["safe_limit_bytes"], 300 * MIB)
        failure = self.json("replay", name, "--simulate", "100M", status=1)["devices"][0]["first_failure"]
        self.assertEqual(failure["cause"], "device")
        log.allocate(MIB, keys="; Kind = async")  # CUDA's pool may reserve more than it allocates
        self.assertGreater(self.json("fit", self.write("made.log", log.text()))["safe_limit_bytes"], 210 * MIB)

    def test_preloaded_blocks_are_charged_as_the_driver_rounds_them(self):
        def fit_blocks(size, address_step):
            log = MadeLog(header="; Preload = 1")
            blocks = [log.allocate(size) for _ in range(100)]
            text = log.text()
            for index, block in enumerate(blocks):
                text = text.replace(f"{block[0]:016X}", f"{GIB + index * address_step:016X}")
            return self.json("fit", self.write("made.log", text))["smallest_limit_bytes"] // MIB

        self.assertEqual(fit_blocks(MIB + 4096, 2 * MIB), 200)
        self.assertEqual(fit_blocks(4096, 2 * MIB), 200)
        self.assertEqual(fit_blocks(4096, 4096), 4)  # one page, and a request needs one free until its address is known

    def test_pool_blocks_of_a_preloaded_process_are_replayed_with_the_pool(self):
        log = MadeLog(header="; Preload = 1; LaunchId = 0000000000000001")
        log.allocate(100 * MIB, keys="; Kind = driver")
        for _ in range(10):
            log.allocate(1024)
        self.assert_fields(self.json("replay", self.write("made.log", log.text())), allocations=11, driver_allocations=2)

    def test_no_limit_is_safe_for_a_run_that_leaks(self):
        def fit_steps(leak_bytes):
            log = MadeLog()
            for _ in range(40):
                log.free(log.allocate(64 * MIB, "step app.c:5"))
                if leak_bytes:
                    log.allocate(leak_bytes, "step app.c:9")
                log.mark()
            return self.json("fit", self.write("made.log", log.text()))

        self.assertEqual(fit_steps(0)["safe_limit_bytes"], 64 * MIB)
        result = fit_steps(MIB)
        self.assertEqual((result["safe_limit_bytes"], result["devices"][0]["leaks"]), (None, True))
        self.assertRegex(self.text("fit", "made.log"), r"^No limit is safe for a longer run, .*\+1 MiB per step.*app.c:9")

    def test_recovered_failure_is_no_lower_bound(self):
        program = Program()
        cached = program.allocate(600 * MIB)
        program.allocate(500 * MIB)
        program.free(cached)
        program.allocate(500 * MIB)
        log = self.trace(program, VRAM_LIMIT="1G")
        self.assert_fields(self.json("replay", log), ok=True, allocations=2)
        self.assertTrue(600 * MIB <= self.json("fit", log)["safe_limit_bytes"] <= 700 * MIB)

    def test_job_limit_is_the_sum_on_the_fullest_gpu(self):
        for rank, (gpu, size) in enumerate([(0, GIB), (0, 2 * GIB), (1, 3 * GIB)]):
            log = MadeLog(header=f"; Rank = {rank}", pid=10 + rank, devices=(gpu,))
            log.free(log.allocate(size, device=gpu))
            self.write(f"rank{rank}.log", log.text())
        self.assert_fields(self.json("fit", "."), safe_limit_bytes=3 * GIB, job_limit_bytes=4 * GIB)
        self.assertEqual(self.json("fit", ".", "--context", "1G")["job_limit_bytes"], 5 * GIB)
        self.assertIn("VRAM_JOB_LIMIT=4G", self.text("fit", "."))
        self.assertIsNone(self.json("fit", "rank0.log")["job_limit_bytes"])

    def test_job_limit_covers_logged_contexts_and_idle_regions(self):
        for rank, sizes in enumerate([(GIB, 2 * GIB), (4 * GIB,)]):
            log = MadeLog(pid=10 + rank)
            log.add(f"libvram job; DeviceId = 0; Name = j; Limit = {16 * GIB}; Used = 1; Context = {100 * MIB}; Processes = 2")
            for size in sizes:
                log.free(log.allocate(size, keys="; Stream = legacy"))
            self.write(f"rank{rank}.log", log.text())
        result = self.json("fit", ".")
        replayed = self.json("replay", ".", "--limit", f"{result['safe_limit_bytes']}B")["devices"]
        self.assertGreaterEqual(replayed[0]["peak_reserved_bytes"], 3 * GIB)
        reserved_bytes = sum(device["peak_reserved_bytes"] for device in replayed)
        self.assertTrue(reserved_bytes + 200 * MIB <= result["job_limit_bytes"] <= reserved_bytes + GIB)

    def test_other_libraries_share_the_limit_but_not_the_pools_free_blocks(self):
        for device, flag in (0, "--limit"), (-2, "--pinned-limit"), (-3, "--managed-limit"):
            log = MadeLog(devices=(device,))
            log.allocate(MIB, device=device)  # in a region of 2 MiB
            log.free(log.allocate(100 * MIB, device=device))  # which the pool can give back
            log.allocate(300 * MIB, keys="; Kind = driver", device=device)
            name = self.write("made.log", log.text())
            result = self.json("fit", name)
            self.assertIn("bypassed the pool", result["notes"][0])
            self.assertEqual(result["devices"][0]["smallest_limit_bytes"] // MIB, 302)
            self.assert_fields(self.json("replay", name, flag, "302M"), allocations=3, peak_live_bytes=301 * MIB)
            self.assertIn("would exceed the limit of 301 MiB", self.text("replay", name, flag, "301M", status=1))

    def test_pinned_memory_that_no_pool_holds_leaves_the_limits_certain(self):
        log = MadeLog(devices=(0, -2))
        log.allocate(64 * MIB, keys="; Kind = driver", device=-2)
        log.free(log.allocate(GIB))
        devices = self.json("fit", self.write("made.log", log.text()))["devices"]
        self.assertEqual([device["safe_limit_bytes"] for device in devices], [GIB, 64 * MIB])

    def test_pool_gets_what_other_libraries_leave_of_the_limit(self):
        before = MadeLog(header="; Preload = 1")
        before.allocate(GIB)
        before.free(*before.blocks)
        linked = MadeLog(header="; Handover = 1; VRAM_DEBUG = guard")
        external = linked.allocate(3 * GIB, keys="; Kind = driver")
        linked.free(linked.allocate(GIB - 1024), external)
        name = self.write("made.log", before.text() + linked.text())
        result = self.json("fit", name, "--card", "20G", "--context", "1G")
        self.assert_fields(result, safe_limit_bytes=4 * GIB, processes_per_card=4)
        self.assertIn("VRAM_DEBUG=guard", " ".join(result["notes"]))
        message = self.text("replay", name, "--limit", "3.5G", status=1)
        self.assertIn("with 3 GiB in use, the request would exceed the limit of 3.50 GiB", message)
        self.assertIn("Add --growth on", self.vram("fit", name, "--growth", "off", status=1).stderr)

    def test_after_the_linked_librarys_shutdown_no_block_is_the_pools(self):
        linked, after = MadeLog(device="; Growth = off"), MadeLog(header="; Preload = 1; Handover = 1")
        linked.free(linked.allocate(MIB))
        blocks = [after.allocate(2 * MIB) for _ in range(8)]
        after.free(*blocks[::2])
        after.allocate(8 * MIB)
        name = self.write("made.log", linked.text() + after.text())
        self.assertEqual(self.json("fit", name, "--growth", "off")["smallest_limit_bytes"], 16 * MIB)

    def test_shutdown_or_an_exec_starts_the_pool_again(self):
        log = MadeLog()
        block = log.allocate(GIB)
        with_exec = log.text().rstrip() + "; Exec = 1\n"
        log.free(block)
        other = MadeLog()
        other.allocate(512)
        other.free(*other.blocks)
        other.allocate(GIB)
        for first in with_exec, log.text():
            name = self.write("made.log", first + other.text())
            self.assert_fields(self.json("replay", name), peak_live_bytes=GIB, driver_allocations=3)

    def test_pinned_and_managed_memory_have_limits_of_their_own(self):
        program = on_partitions(**{"gpu:0": GIB, "pinned:0": 64 * MIB, "managed:0": 2 * GIB})
        log = self.trace(program, VRAM_PINNED_LIMIT="100M")
        result = self.json("fit", log, "--card", "3G", "--context", "0")
        self.assert_fields(result, safe_limit_bytes=GIB, processes_per_card=3)
        self.assertEqual(
            {device["device"]: device["smallest_limit_bytes"] for device in result["devices"]},
            {"gpu:0": GIB, "pinned:0": 64 * MIB, "managed:0": 2 * GIB},
        )
        self.assertRegex(self.text("fit", log), "^VRAM_LIMIT=1G .* VRAM_PINNED_LIMIT=72M .* VRAM_MANAGED_LIMIT=")
        self.assertTrue(self.json("replay", log, "--limit", "1G")["ok"])
        self.assertIn("failure on pinned:0", self.text("replay", log, "--pinned-limit", "32M", status=1))

    def test_virtual_memory_is_recommended_only_where_it_helps(self):
        for seed in range(30):  # which programs fragment depends on the growth policy
            program = make_varied_program(seed)
            log = self.trace(program)
            result = self.json("fit", log)
            if result["virtual_limit_bytes"]:
                break
        self.assertRegex(result["notes"][0], "VRAM_VIRTUAL=on .* breaks cudaIpcGetMemHandle.* MPI")
        limit = result["virtual_limit_bytes"]
        self.assertLess(limit, 0.95 * result["smallest_limit_bytes"])
        self.json("replay", log, "--limit", f"{limit}B", status=1)
        self.json("replay", log, "--limit", f"{limit}B", "--virtual", "on")
        rerun = self.trace(program, "virtual.log", VRAM_VIRTUAL="on", VRAM_LIMIT=f"{limit}B")
        self.assertEqual(self.device(rerun)["failure_count"], 0)
        for unfragmented in rerun, self.trace(holding(GIB)):
            self.assert_fields(self.json("fit", unfragmented), virtual_limit_bytes=None, notes=[])
        self.assertLessEqual(self.json("fit", rerun)["smallest_limit_bytes"], limit)

    def test_partitions_of_one_gpu_add_up(self):
        log = self.trace(on_partitions(flow=5 * GIB, chem=GIB), VRAM_PARTITIONS="flow=6G,chem=2G")
        result = self.json("fit", log, "--card", "24G", "--context", "0")
        self.assertEqual([device["smallest_limit_bytes"] for device in result["devices"]], [5 * GIB, GIB])
        self.assertEqual(result["processes_per_card"], 4)
        self.assertRegex(self.text("fit", log), r"^These are .* VRAM_PARTITIONS.* \(flow\) off 5 GiB 5G")

    def test_run_that_failed_needs_memory_for_the_failed_request(self):
        log = self.trace(holding(3 * GIB, 2 * GIB), VRAM_SIMULATE="4G")
        self.assertEqual(self.json("fit", log)["smallest_limit_bytes"], 5 * GIB)
        self.assertIn("more than the log's GPU of 4 GiB", self.text("fit", log))
        self.assertEqual(self.json("fit", log, "--ignore-failures")["smallest_limit_bytes"], 3 * GIB)

    def test_limit_for_one_tag_gets_a_note(self):
        program = holding(GIB)
        program.allocate(MIB, tag="small")
        result = self.json("fit", self.trace(program), "--tag", "small")
        self.assertEqual(result["smallest_limit_bytes"], MIB)
        self.assertIn("the whole program needs more", result["notes"][0])

    def test_no_limit_covers_an_absurd_request(self):
        log = self.trace(holding(MIB, 1 << 63))
        self.assertIn("add --ignore-failures", self.vram("fit", log, status=1).stderr)


if __name__ == "__main__":
    main()
