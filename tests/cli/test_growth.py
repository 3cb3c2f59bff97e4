"""The choice of steps and the growth detector's special cases. tests/growth measures it on generated programs."""

import pickle
import random

from harness import KIB, MIB, Program, ToolTest, main
from made_logs import MadeLog

LEAK = 1_000_000


def make_leaking_program(names):
    program = Program()
    for name in names:
        for part in name.split("/"):
            program.mark(part)
        program.allocate(LEAK, 30)
    return program


def make_snapshot_entry(action, offset, time_us):
    frames = [{"filename": "model.py", "line": 9, "name": "forward"}]
    return {"action": action, "addr": (1 << 40) + offset, "size": MIB, "stream": 0, "time_us": time_us, "frames": frames}


class Steps(ToolTest):
    def get_growth(self, log):
        return self.device(self.made(log) if isinstance(log, MadeLog) else self.trace(log))["growth"]

    def test_freeing_a_set_up_block_masks_no_leak(self):
        for set_up_line in 1, 30:
            program = Program()
            set_up = program.allocate(500 * MIB, set_up_line)
            for step in range(30):
                program.mark()
                program.allocate(LEAK, 30)
                if step == 2:
                    program.free(set_up)
            growth = self.get_growth(program)
            self.assert_fields(growth, bytes_per_step=LEAK, bytes=29 * LEAK - 500 * MIB, steady=True)
            output = self.text("check", "run.log", "--max-growth", "0", status=1)
            self.assertIn('+977 KiB per step over 29 steps of mark "step", from app.c:30', output)

    def test_leak_is_found_with_a_tag_per_block_or_among_temporaries(self):
        for has_scratch in False, True:
            generator, program = random.Random(0), Program()
            set_up, scratch = program.allocate(500 * MIB, 1), []
            for step in range(100):
                program.mark()
                program.allocate(LEAK, 30, tag=None if has_scratch else f"request {step}")
                program.free(*scratch, *[set_up] * (step == 9))
                scratch = [program.allocate(generator.randrange(1, 4 * MIB), 30)] if has_scratch else []
            log = self.trace(program)
            self.assertIn("app.c:30", self.text("check", log, "--max-growth", "500K", status=1))
            self.vram("check", log, "--max-growth", "2M")
            self.assertRegex(self.text("report", log), r"\+9\d\d KiB per step")

    def test_set_up_block_in_the_first_step_is_not_a_contributor(self):
        program = make_leaking_program(["step"])
        program.allocate(500 * MIB, 1)
        program.script += make_leaking_program(["step"] * 20).script
        self.assertEqual([owner["site"] for owner in self.get_growth(program)["owners"]], ["app.c:30"])

    def test_memory_that_only_moves_or_is_freed_is_no_leak(self):
        moving, filling = Program(), Program()
        for block in [moving.allocate(MIB, 1) for _ in range(20)]:
            moving.mark()
            moving.free(block)
            moving.allocate(MIB, 2)
        filling.mark()
        for _ in range(20):
            filling.allocate(MIB)
            filling.mark()
        filling.free(*range(1, 21))
        filling.mark()
        for program in moving, filling:
            self.vram("check", self.trace(program), "--max-growth", "0")

    def test_steps_that_start_again_in_each_epoch(self):
        for word in "step", "batch":
            names = [f"epoch {e}/" * (s == 0) + f"{word} {s}" for e in range(4) for s in range(10)]
            self.assert_fields(self.get_growth(make_leaking_program(names)), steps=39, bytes_per_step=LEAK)

    def test_layers_that_each_leak_add_up_to_their_step(self):
        names = ["step/" * (layer == 0) + f"layer {layer}" for _ in range(5) for layer in range(12)]
        self.assert_fields(self.get_growth(make_leaking_program(names)), mark="step", bytes_per_step=12 * LEAK)

    def test_any_kind_of_number_in_a_name(self):
        for name in (lambda s: f"t={s / 4:g}"), (lambda s: f"dt {2.0**-s:g} s"), (lambda s: f"x {s - 9:4} of 40"):
            self.assert_fields(self.get_growth(make_leaking_program(map(name, range(40)))), steps=39, bytes_per_step=LEAK)

    def test_step_is_found_after_any_number_of_other_names(self):
        set_up = ["init " + "".join(chr(ord("a") + int(digit)) for digit in str(n)) for n in range(200)]
        self.assert_fields(self.get_growth(make_leaking_program(set_up + ["fore/back"] * 9)), mark="fore", steps=8, bytes_per_step=LEAK)

    def write_after_long_set_up(self, names):
        log = MadeLog()
        for part in range(300):
            log.mark(f"load {part}")
            log.free(log.allocate(MIB, "f load.c:1"))
        for name in names:
            log.mark(name)
            log.allocate(LEAK, "f app.c:30")
        return self.made(log)

    def test_marks_of_a_longer_set_up_do_not_hide_later_steps(self):
        growth = self.device(self.write_after_long_set_up(["step"] * 9))["growth"]
        self.assert_fields(growth, mark="step", bytes_per_step=LEAK)
        log = self.write_after_long_set_up(["frame"] * 9)
        self.assertIn("after the last step", self.get_error("check", log, "--max-growth", "0"))
        self.vram("check", log, "--max-growth", "0", "--step", "load *")
        self.vram("check", self.write_after_long_set_up(["save", "plot"]), "--max-growth", "0")

    def test_growth_after_the_last_mark_never_passes(self):
        for marked_count, unmarked_count in (3, 3), (3, 40), (100, 3), (1000, 4), (100, 100):
            log = MadeLog()
            for step in range(marked_count + unmarked_count):
                if step < marked_count:
                    log.mark("warmup")
                work = log.allocate(8 * MIB, "f solve.c:1")
                if step >= marked_count:
                    log.allocate(100 * MIB, "f keep.c:2")
                log.free(work)
            log.free(*log.blocks)
            status = 1 if unmarked_count >= 40 else 2
            for flags in [], ["--max-growth", "0"]:
                self.vram("check", self.made(log), *flags, status=status)

    def test_leak_that_starts_at_the_very_end_does_not_pass(self):
        for has_marks in True, False:
            log = MadeLog()
            for step in range(1000):
                if has_marks:
                    log.mark()
                log.free(log.allocate(8 * MIB, "f solve.c:1"))
                if step >= 980:
                    log.allocate(MIB, "f leak.c:1")
            self.assertIn("from leak.c:1 began to rise at the end", self.get_error("check", self.made(log)))

    def test_library_ranges_are_not_steps(self):
        for name, keys in ("cub::DeviceFor::Bulk", "; Depth = 2"), ("fill", "; Depth = 2; Domain = CCCL"):
            log = MadeLog()
            for _ in range(10):
                log.allocate(8 * MIB, "main app.cu:12")
                log.mark(name, keys)
            log.free(*log.blocks)
            self.assert_fields(self.device(self.made(log)), growth=None, growth_status="none")
            self.assertEqual(self.device("run.log", "--step", name)["growth_status"], "steady")

    def test_leak_beside_a_varying_block_from_the_same_site(self):
        for seed in range(10):
            generator, log = random.Random(seed), MadeLog()
            batch = log.allocate(100 * MIB, "f util.c:7")
            for _ in range(100):
                log.free(batch)
                batch = log.allocate(generator.randrange(100, 500) * MIB, "f util.c:7")
                log.mark()
                log.allocate(MIB, "f util.c:7")
            self.assert_fields(self.get_growth(log), steady=True, bytes_per_step=MIB)

    def test_buffer_that_grows_by_reallocation(self):
        for has_marks in True, False:
            log = MadeLog()
            history = log.allocate(MIB, "f history.c:3")
            for step in range(2, 100):
                if has_marks:
                    log.mark()
                previous, history = history, log.allocate(step * MIB, "f history.c:3")
                log.free(previous)
            self.assertIn("from history.c:3", self.text("check", self.made(log), status=1))

    def test_few_later_steps_do_not_replace_a_loop_that_leaks(self):
        program = make_leaking_program(["frame"] * 50)
        for _ in range(3):
            program.mark("output step")
        self.assert_fields(self.get_growth(program), mark="frame", bytes_per_step=LEAK)

    def test_marks_that_stop_early_do_not_hide_later_growth(self):
        for names in ["warm up"] * 5, ["start", "ready"]:
            program = Program()
            for name in names:
                program.mark(name)
            for _ in range(500):
                program.free(program.allocate(9 * MIB))
                program.allocate(LEAK, 30)
            log = self.trace(program)
            self.assertIn("from app.c:30", self.text("check", log, "--max-growth", "0", status=1))

    def test_growth_is_unknown_after_the_level_falls_to_one(self):
        program = Program()
        program.call("level", 2)
        for _ in range(50):
            program.mark()
            program.free(program.allocate(MIB))
        program.call("level", 1)
        program.script += make_leaking_program(["step"] * 5).script
        log = self.trace(program, VRAM_TRACE=None)
        self.assertIn("fell to level 1", self.get_error("check", log, "--max-growth", "0"))

    def test_thread_for_each_gpu(self):
        log = MadeLog(devices=range(4))
        for gpu in range(4):
            log.allocate(9 * MIB, "f set_up.c:1", device=gpu)
        for _ in range(50):
            for gpu in range(4):
                log.mark(keys=f"; Thread = {100 + gpu}")
                log.allocate(MIB, device=gpu, keys=f"; Thread = {100 + gpu}")
        devices = self.json("report", self.made(log))["devices"]
        self.assertEqual([device["growth"]["bytes_per_step"] for device in devices], [MIB] * 4)

    def test_threads_that_alternate_on_one_gpu_share_the_steps(self):
        log = MadeLog()
        for step in range(20):
            log.mark(keys=f"; Thread = {100 + step % 3}")
            log.allocate(MIB, keys=f"; Thread = {100 + step % 3}")
        self.assert_fields(self.get_growth(log), steps=19, bytes_per_step=MIB)

    def test_of_nested_ranges_the_outermost_that_repeats_is_the_step(self):
        log = MadeLog()
        log.mark("main", "; Depth = 1")
        for kernel in range(100):
            log.mark("tune " + "x" * kernel, "; Depth = 3")
        for step in range(10):
            log.mark(f"Train step {step}", "; Depth = 2")
            for _ in range(20):
                log.mark("matmul", "; Depth = 3")
            log.allocate(MIB)
        self.assert_fields(self.get_growth(log), mark="Train step 0", steps=9, bytes_per_step=MIB)


class WithoutMarks(ToolTest):
    def write_loop_log(self, steps, leak_every=0, seed=0, tear_down=False, keep=3):
        """Set-up, then steps whose scratch blocks dwarf the leak."""
        generator, log = random.Random(seed), MadeLog()
        for line in range(10):
            log.allocate(50 * MIB, f"f set_up.c:{line + 1}")
        for step in range(steps):
            scratch = [log.allocate(generator.randrange(1, 99) * MIB, "f solve.c:5") for _ in range(keep)]
            if leak_every and step % leak_every == 0:
                log.allocate(64 * KIB, "f halo.c:30")
            log.free(*scratch)
        if tear_down:
            log.free(*log.blocks)
        return self.made(log)

    def test_contributor_is_named_with_its_rate(self):
        floor = self.device(self.write_loop_log(1000, leak_every=1))["floor"]
        self.assertEqual((floor["rising"], [owner["site"] for owner in floor["owners"]]), (True, ["halo.c:30"]))
        self.assertAlmostEqual(floor["bytes_per_second"] / (64 * KIB / 0.011), 1, delta=0.02)
        self.assertRegex(self.text("report", "run.log"), r"Growth \+5.68 MiB/s between .*, from halo.c:30")
        self.vram("check", "run.log", status=1)

    def test_rate_of_a_brief_run_is_not_extrapolated_to_seconds(self):
        log = MadeLog(interval=0.00001)
        for _ in range(200):
            log.allocate(MIB, "f halo.c:30")
        self.assertIn("Growth +100 MiB per 100 allocations", self.text("report", self.made(log)))

    def test_set_up_before_a_loop_with_no_allocations_is_not_growth(self):
        log = MadeLog()
        for _ in range(100):
            log.allocate(MIB, "f set_up.c:1")
            log.free(log.allocate(MIB, "f staging.c:1"))
        log.interval = 1
        log.free(*log.blocks)
        self.assertEqual(self.device(self.made(log))["growth_status"], "none")

    def test_few_blocks_leaked_at_long_intervals_do_not_pass(self):
        for steps, leak_every in (290, 100), (290, 140), (400, 110):
            log = self.write_loop_log(steps, leak_every, tear_down=True)
            self.assertEqual(self.device(log)["growth_status"], "unknown")
        self.assertEqual(self.device(self.write_loop_log(290, leak_every=300))["growth_status"], "none")

    def test_snapshot_of_one_slow_forward_pass_is_not_growth(self):
        history = []
        for layer in range(64):  # each keeps an activation, and frees a temporary
            for action, offset in ("alloc", 0), ("alloc", (1 + layer) * MIB), ("free_completed", 0):
                history.append(make_snapshot_entry(action, offset, 10_000 * layer))
        history += [make_snapshot_entry("free_completed", (1 + layer) * MIB, 640_000) for layer in range(64)]
        snapshot = {"segments": [], "device_traces": [history]}
        self.assertEqual(self.device(self.write("forward.pickle", pickle.dumps(snapshot)))["growth_status"], "unknown")

    def test_cache_that_is_freed_before_the_last_allocations_is_still_growth(self):
        log = MadeLog()
        for _ in range(100):
            log.free(log.allocate(9 * MIB, "f solve.c:1"))
            log.allocate(MIB, "f cache.c:1")
        log.free(*log.blocks)
        for _ in range(6):
            log.free(log.allocate(KIB, "f output.c:1"))
        self.assertIn("from cache.c:1", self.text("check", self.made(log), status=1))

    def test_short_runs_rare_leaks_and_caches_that_are_freed_at_the_end(self):
        for options in {"steps": 12}, {"steps": 900, "leak_every": 100}, {"steps": 300, "tear_down": True}:
            self.assertTrue(self.device(self.write_loop_log(**{"leak_every": 1, **options}))["floor"]["rising"], options)

    def test_growth_is_found_with_a_tag_per_block(self):
        program = Program()
        for request in range(500):
            program.free(program.allocate(9 * MIB))
            program.allocate(64 * KIB, 30, tag=f"request {request}")
        floor = self.device(self.trace(program), "--top", "0")["floor"]
        self.assert_fields(floor, rising=True, bytes=floor["to_bytes"] - floor["from_bytes"])
        self.assertEqual({owner["site"] for owner in floor["owners"]}, {"app.c:30"})

    def test_constant_program_has_no_rise(self):
        for seed in range(10):
            log = self.write_loop_log(5 + 7 * seed**2, seed=seed, tear_down=seed % 2, keep=1 + seed)
            self.assertEqual(self.device(log)["growth_status"], "none" if seed else "unknown", seed)
        self.assertIn("Growth none over", self.text("report", "run.log"))

    def test_filling_and_emptying_is_no_rise(self):
        for steps, scratch in (41, 0), (81, 0), (281, 0), (75, 20), (100, 20), (115, 20):
            log = MadeLog()
            for step in range(1, steps):
                log.allocate(MIB, "cache a.c:1")
                log.free(*[log.allocate(KIB, "solve a.c:2") for _ in range(scratch)])
                if step % 40 == 0:
                    log.free(*log.blocks)
            self.assertFalse(self.device(self.made(log))["floor"]["rising"], steps)


class NeverFreed(ToolTest):
    def test_blocks_that_a_reset_released_are_leaks(self):
        log = MadeLog("; Preload = 1")
        log.free(log.allocate(MIB, "f freed.c:1"))
        for _ in range(2):
            address, size, _, device = log.allocate(MIB, "f leak.c:2")
            log.blocks[-1] = address, size, "; Reset = 1", device
            log.free(log.blocks[-1])
        self.assert_fields(self.device(self.made(log)), leaked_bytes=2 * MIB, live_at_end_bytes=0, frees=1)
        self.assertIn("all from leak.c:2", self.text("check", "run.log", "--no-leaks", status=1))
        self.assertRegex(self.text("report", "run.log"), "Never freed 2 MiB .* a reset or exec released 2 MiB")
        self.assertIn("2 MiB that is allowed", self.text("check", "run.log", "--no-leaks", "--allow-leak", "leak.c"))

    def test_blocks_that_exec_released_are_leaks(self):
        before, after = MadeLog(), MadeLog()
        before.allocate(MIB, "f leak.c:2")
        after.free(after.allocate(2 * MIB, "f freed.c:1"))
        log = self.write("run.log", before.text().rstrip() + "; Exec = 1\n" + after.text())
        self.assertIn("never freed 1 MiB", self.text("check", log, "--no-leaks", status=1))

    def test_segments_of_a_caching_allocator_give_no_result(self):
        log = MadeLog("; Preload = 1")
        for _ in range(40):
            log.mark()
            log.allocate(20 * MIB, "/torch/lib/libc10_cuda.so+0x10")
        self.assert_fields(self.device(self.made(log)), leaked_bytes=None, growth_status="unknown")
        self.assertRegex(self.text("check", "run.log"), "skipped growth .* framework's cache")
        self.assertIn("framework's cache", self.get_error("check", "run.log", "--no-leaks"))

    def test_tensors_that_python_does_not_free_at_exit_are_no_leak(self):
        for keys, status in ("; Kind = pytorch", 0), ("; Stream = legacy", 0), ("; Kind = driver", 1):
            log = MadeLog()
            log.allocate(MIB, "<module> train.py:1", keys=keys)
            self.vram("check", self.made(log), "--no-leaks", status=status)

    def test_pinned_cache_gives_no_result_only_while_it_grows(self):
        for segment_steps, size, status in (([39], MIB, "none"), ([*range(12), 38], MIB, "none"), (range(0, 40, 5), 8, "none"),
                                            (range(0, 40, 5), MIB, "unknown"), (range(40), 8, "unknown")):
            for has_marks in False, True:
                log = MadeLog("; Preload = 1", devices=(0, -2))
                for step in range(40):
                    if has_marks:
                        log.mark()
                    if step in segment_steps:
                        log.allocate(size, "/torch/lib/libtorch_cuda.so+0x10", device=-2)
                    log.free(log.allocate(MIB, "step train.py:1"))
                with self.subTest(segment_steps=segment_steps, size=size, has_marks=has_marks):
                    self.text("check", self.made(log), "--no-leaks", "--max-growth", "0", status=0 if status == "none" else 2)


if __name__ == "__main__":
    main()
