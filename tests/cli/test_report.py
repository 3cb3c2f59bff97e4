"""`vram report` on one process: its figures, its owners and its text."""

import random
import re

from harness import GIB, HOSTILE, KIB, MIB, Program, ToolTest, holding, main, words
from made_logs import MadeLog


def list_owners(part, key="bytes"):
    return [(owner["name"], owner[key]) for owner in part["owners"]]


def make_leaking_program(steps, name=lambda step: "step"):
    """Line 30 keeps 800 KiB in each step, beside a scratch block of changing size."""
    program = Program()
    program.allocate(64 * MIB, 10)
    for step in range(steps):
        program.mark(name(step))
        scratch = program.allocate((step % 7 + 1) * MIB, 20)
        program.allocate(800 * KIB, 30, "halo.c")
        program.free(scratch)
    return program


class Figures(ToolTest):
    def test_peak_has_the_owners_at_that_time(self):
        program = Program()
        early = program.allocate(9 * MIB, 1)
        program.free(early)
        program.allocate(3 * MIB, 2, tag="weights")
        program.free(program.matrix(1024, 2048, 3), program.allocate(MIB, 4))
        program.allocate(5 * MIB, 5)
        device = self.device(self.trace(program))

        self.assert_fields(
            device,
            device="gpu:0",
            allocations=5,
            frees=3,
            unmatched_frees=0,
            peak_live_bytes=12 * MIB,
            live_at_end_bytes=8 * MIB,
            allocated_bytes=26 * MIB,
            failures=[],
        )
        self.assertEqual(device["at_peak"]["when"]["event"], 5)
        self.assertEqual(
            list_owners(device["at_peak"]), [("app.c:3", 8 * MIB), ("app.c:2 [weights]", 3 * MIB), ("app.c:4", MIB)]
        )
        self.assertEqual(list_owners(device["at_end"]), [("app.c:5", 5 * MIB), ("app.c:2 [weights]", 3 * MIB)])

    def test_random_programs_agree_with_a_plain_model(self):
        for seed in range(5):
            generator, program = random.Random(seed), Program()
            live, peak, at_marks = {}, {}, []
            for _ in range(1500):
                if generator.random() < 0.05:
                    program.mark()
                    at_marks.append(dict(live))
                elif live and generator.random() < 0.48:
                    block = generator.choice(list(live))
                    program.free(block)
                    del live[block]
                else:
                    line, size = generator.randrange(1, 9), generator.randrange(1, MIB)
                    live[program.allocate(size, line)] = (f"app.c:{line}", size)
                    if sum(size for _, size in live.values()) > sum(size for _, size in peak.values()):
                        peak = dict(live)

            def by_site(blocks):
                return {site: sum(size for at, size in blocks.values() if at == site) for site, _ in blocks.values()}

            with self.subTest(seed=seed):
                device = self.device(self.trace(program), "--warmup", "3")
                self.assertEqual(dict(list_owners(device["at_peak"])), by_site(peak))
                self.assertEqual(dict(list_owners(device["at_end"])), by_site(live))
                first, last = by_site(at_marks[3]), by_site(at_marks[-1])
                self.assertEqual(device["growth"]["bytes"], sum(last.values()) - sum(first.values()))

    def test_owners_by_site_tag_or_shape(self):
        program = Program()
        program.matrix(512, 512, 1, tag="a")
        program.matrix(512, 1024, 1, tag="b")
        program.matrix(512, 1024, 2, tag="b")
        log = self.trace(program)
        for by, expected in {
            "site": [("app.c:1", 3 * MIB), ("app.c:2", 2 * MIB)],
            "tag": [("b", 4 * MIB), ("a", MIB)],
            "shape": [("512 x 1024 float", 4 * MIB), ("512 x 512 float", MIB)],
        }.items():
            self.assertEqual(list_owners(self.device(log, "--by", by)["at_peak"]), expected)

    def test_skipping_a_wrapper_names_its_caller(self):
        program = Program()
        program.new_block("wrapped", MIB)
        log = self.trace(program, VRAM_TRACE=3)
        (plain,) = self.device(log, "--by", "stack")["at_peak"]["owners"]
        if "my_wrapper" not in plain["stack"][0]:
            self.skipTest("the tool was built without libdw")
        (skipped,) = self.device(log, "--by", "stack", "--skip-frame", "my_wrapper")["at_peak"]["owners"]
        self.assertEqual(skipped["stack"], plain["stack"][1:])
        self.assertIn("call_the_wrapper", skipped["site"])
        self.assertIn("from call_the_wrapper", self.text("report", log, "--by", "stack"))

    def test_pool_is_measured_from_level_two(self):
        program = holding(MIB, MIB, MIB)
        program.free(2)
        program.allocate(4 * MIB)
        fixed = {"VRAM_LIMIT": "64M", "VRAM_GROWTH": "off"}
        device = self.device(self.trace(program, **fixed))
        self.assert_fields(device, peak_reserved_bytes=64 * MIB, limit_bytes=64 * MIB, driver_allocations=1)
        self.assertEqual(device["at_peak"]["largest_hole_bytes"], 57 * MIB)
        self.assertIsNone(self.device(self.trace(program, VRAM_TRACE=1, **fixed))["peak_reserved_bytes"])

    def test_pool_that_outgrew_its_part_of_the_log_is_unknown(self):
        program = Program()
        for level, size in (2, MIB), (1, GIB):
            program.call("level", level)
            program.allocate(size)
        self.assertIsNone(self.device(self.trace(program, VRAM_TRACE=None))["peak_reserved_bytes"])
        for command in ["report"], ["diff", "run.log"]:
            self.assertNotIn("Reserved", self.text(*command, "run.log"))

    def test_sizes_lifetimes_and_blocks_worth_reusing(self):
        program = holding(MIB)
        for _ in range(20):
            program.free(program.allocate(3 * KIB, 7))
        log = self.trace(program)
        device = self.device(log)
        self.assertEqual(
            [(size["up_to_bytes"], size["allocations"], size["mean_lifetime_events"]) for size in device["sizes"]],
            [(4 * KIB, 20, 1), (MIB, 1, None)],
        )
        self.assertEqual([(owner["site"], owner["blocks"]) for owner in device["short_lived"]], [("app.c:7", 20)])
        self.assertIn("20 3 KiB app.c:7", self.text("report", log, "--details"))

    def test_blocks_from_before_a_raised_level_or_a_dump_count_once(self):
        program = Program()
        program.call("level", 0)
        program.allocate(MIB, 1)
        program.allocate(2 * MIB, 2)
        program.call("dump", "dump.log", "level", 2)
        program.allocate(4 * MIB, 3)
        program.call("level", 0)
        program.free(1)
        program.call("level", 2)
        program.free(2)
        device = self.device(self.trace(program, VRAM_TRACE=None))
        self.assert_fields(
            device, allocations=3, older_allocations=2, frees=1, peak_live_bytes=7 * MIB, live_at_end_bytes=4 * MIB
        )
        self.assertEqual(list_owners(self.device("dump.log")["at_end"]), [("app.c:2", 2 * MIB), ("app.c:1", MIB)])
        self.assertIn("Live at end 3 MiB", self.text("report", "dump.log"))

    def test_block_listed_apart_from_its_sum_makes_no_false_peak(self):
        block = "buffer<char> DeviceData = {:016X} on DeviceId = 0; GPU Memory Free = 9 MB of 9 MB; Rows = 1; Cols = {}"
        lines = [
            "libvram log; Version = 1; Run = 0000000000000001; Pid = 1; Level = 1; Part = 2; Summed = 1",
            "Live " + block.format(0x1000, 3072) + "; Blocks = 3",
            "Live " + block.format(0x2000, 1024),
            "Live " + block.format(0x1000, 2048) + "; Blocks = 2",
            "Freed " + block.format(0x2000, 1024),
        ]
        device = self.device(self.write("summed.log", "\n".join(lines) + "\n"))
        self.assert_fields(device, peak_live_bytes=3072, live_at_end_bytes=2048, missing_frees=0)

    def test_rotated_log_of_many_blocks_adds_up(self):
        program = Program()
        blocks = [program.allocate(KIB) for _ in range(3000)]
        program.free(*blocks)
        device = self.device(self.trace(program, VRAM_TRACE_MAX="1M"))
        self.assert_fields(device, live_at_end_bytes=0, missing_frees=0, unmatched_frees=0)
        self.assertLessEqual(device["peak_live_bytes"], 3000 * KIB)


class Growth(ToolTest):
    def test_slow_leak_is_named_with_its_rate(self):
        log = self.trace(make_leaking_program(100))
        growth = self.device(log)["growth"]
        self.assert_fields(growth, mark="step", steps=99, bytes_per_step=800 * KIB, rising_steps=99)
        self.assertEqual(list_owners(growth, "bytes_per_step"), [("halo.c:30", 800 * KIB)])
        self.assertIn('+800 KiB per step over 99 steps of mark "step", from halo.c:30', self.text("report", log))

    def test_numbered_marks_are_one_kind_of_step(self):
        growth = self.device(self.trace(make_leaking_program(50, lambda step: f"step {step}")))["growth"]
        self.assert_fields(growth, mark="step 0", steps=49, bytes_per_step=800 * KIB)

    def test_phases_inside_a_step_are_not_growth(self):
        program = Program()
        program.mark("set-up")
        for _ in range(10):
            program.mark("forward")
            activations = program.allocate(GIB)
            program.mark("backward")
            program.free(activations)
        log = self.trace(program)
        self.assert_fields(self.device(log)["growth"], mark="forward", steps=9, bytes=0)
        self.assert_fields(self.device(log, "--step", "back*")["growth"], steps=9, bytes=0)

    def test_numbered_phases_inside_a_step_are_not_growth(self):
        for outer, leaked in ("step", 0), (None, 0), ("step", MIB):
            program = Program()
            for _ in range(10):
                if outer:
                    program.mark(outer)
                activations = []
                for layer in range(12):
                    program.mark(f"layer {layer}")
                    activations.append(program.allocate(10 * MIB))
                program.free(*activations)
                program.allocate(leaked, 2)
            log, mark = self.trace(program), outer or "layer 0"
            self.assert_fields(self.device(log)["growth"], mark=mark, steps=9, bytes_per_step=leaked)
            self.assertIn(f'over 9 steps of mark "{mark}"', self.text("report", log))

    def test_number_that_repeats_without_going_round_is_still_a_step(self):
        for name in (lambda step: f"step {step // 5}"), (lambda step: f"step {step % 40}"), (lambda step: "rk4"):
            self.assert_fields(self.device(self.trace(make_leaking_program(50, name)))["growth"], steps=49, bytes_per_step=800 * KIB)

    def test_output_states_when_flags_leave_no_step(self):
        log = self.trace(make_leaking_program(5))
        for flags in ["--warmup", "4"], ["--step", "epoch"]:
            self.assertIn("Growth unknown as the run is too short", self.text("report", log, *flags))

    def test_suggested_check_measures_the_same_steps(self):
        shown = self.text("report", self.trace(make_leaking_program(9)), "--step", "st*", "--warmup", "3")
        self.assertIn("vram check run.log --warmup 3 --step 'st*'", shown)

    def test_device_first_used_late_shares_the_earlier_marks(self):
        program = Program()
        for _ in range(4):
            program.mark()
        program.allocate(4 * MIB)
        program.mark()
        self.assert_fields(self.device(self.trace(program))["growth"], steps=4, bytes_per_step=MIB, rising_steps=1)

    def test_very_many_marks_with_very_many_names(self):
        log = self.trace(make_leaking_program(3000, lambda step: "".join(chr(ord("a") + int(digit)) for digit in str(step))))
        device = self.device(log)
        self.assertEqual(device["marks"], 3000)
        self.assert_fields(device["growth"], mark=None, steps=2999, bytes_per_step=800 * KIB)


class Filters(ToolTest):
    def setUp(self):
        super().setUp()
        program = Program()
        for device, size in (("cpu:0", 1), ("chem", 2), ("flow", 4)):
            program.call("device", device)
            program.allocate(size * MIB, tag="kept")
            program.free(program.allocate(8 * MIB, tag="layer 7"))
        self.log = self.trace(program, VRAM_PARTITIONS="flow=6G,chem=2G")

    def get_peaks(self, *flags):
        devices = self.json("report", self.log, *flags)["devices"]
        return [(device["device"], device["partition"], device["peak_live_bytes"] // MIB) for device in devices]

    def test_partitions_and_the_host_are_devices_of_their_own(self):
        self.assertEqual(self.get_peaks(), [("gpu:0", "flow", 12), ("gpu:1", "chem", 10), ("cpu:0", None, 9)])
        self.assertIn("gpu:1 (chem)", self.text("report", self.log))

    def test_by_device(self):
        for name in ("gpu:1", "1", "chem", "/GPU:1", "gpu(1)"):
            self.assertEqual(self.get_peaks("--device", name), [("gpu:1", "chem", 10)])
        self.assertEqual([peak for *_, peak in self.get_peaks("--device=cpu:0", "--device=0")], [12, 9])

    def test_by_tag(self):
        self.assertEqual([peak for *_, peak in self.get_peaks("--tag", "layer *")], [8, 8, 8])
        device = self.device(self.log, "--tag", "kept", "--device", "flow")
        self.assert_fields(device, allocations=1, frees=0, unmatched_frees=0, peak_live_bytes=4 * MIB)
        chart = self.text("report", self.log, "--tag", "kept", "--device", "flow")
        self.assertIn("4 MiB ┤", chart)
        self.assertNotIn("reserved", chart.lower())

    def test_every_view_states_what_it_leaves_out(self):
        for command in ["report"], ["report", "--html=-"], ["watch"]:
            shown = self.text(*command, self.log, "--device", "1", "--device", "cpu:0", "--tag", "kept")
            self.assertIn("only device 1 or cpu:0, only blocks tagged kept", shown)

    def test_one_filter_of_several_that_matches_nothing_is_named(self):
        for flag, known in ("--tag", "layer *"), ("--device", "chem"):
            output = self.vram("check", self.log, flag, known, flag, "typo", "--max-peak", "1G").stderr
            self.assertEqual(output, f"vram: {flag} typo matches nothing in the logs.\n")

    def test_filter_that_leaves_nothing_is_rejected(self):
        self.assertIn("gpu:1", self.get_error("report", self.log, "--device", "gpu:7"))
        self.assertIn("--by tag", self.get_error("report", self.log, "--tag", "absent"))
        for rank in "3", "-1", "*":
            self.assertIn("--rank", self.get_error("report", self.log, "--rank", rank))
        self.assertIn("VRAM_TRACE=2", self.get_error("report", self.trace(holding(1), VRAM_TRACE=1), "--tag", "a"))


class OddLogs(ToolTest):
    def test_address_allocated_twice_holds_one_block(self):
        log = self.write("twice.trace", "a 1 100\na 2 5\na 2 7\nf 2\nf 9\n")
        self.assert_fields(
            self.device(log), missing_frees=1, unmatched_frees=1, frees=2, peak_live_bytes=107, live_at_end_bytes=100
        )

    def test_sizes_that_would_overflow_are_rejected(self):
        log = self.write("huge.trace", "".join(f"a {block} {1 << 56}\n" for block in range(1, 300)))
        self.assertIn("huge.trace, line 128", self.get_error("report", log))

    def test_total_that_would_overflow_stops_growing(self):
        log = self.write("huge.trace", "".join(f"a {block} {1 << 56}\nf {block}\n" for block in range(1, 300)))
        self.assert_fields(self.device(log), peak_live_bytes=1 << 56, allocated_bytes=2**64 - 2)

    def test_endless_shapes_are_grouped_but_a_large_block_keeps_its_own(self):
        lines = [f"a {size} {size}\n" for size in range(1, 8193)] + [f"a 9000 {GIB + 1}\n"]
        peak = self.device(self.write("shapes.trace", "".join(lines)))["at_peak"]
        self.assertEqual(
            list_owners(peak)[:2],
            [("1,073,741,825 bytes", GIB + 1), ("other shapes of 4 KiB to 8 KiB", sum(range(4097, 8193)))],
        )

    def test_missing_empty_and_binary_logs_are_named(self):
        for log in ("absent.log", self.write("empty.log", ""), self.write("binary.log", bytes(range(256)) * 8)):
            for command in (["report"], ["check"], ["export", "--to=csv"], ["diff", log]):
                result = self.vram(*command, log, status=2)
                self.assertIn(log, result.stderr)
                self.assertEqual(result.stdout, "")


class Text(ToolTest):
    def test_report_answers_first_and_fits_one_screen(self):
        lines = self.vram("report", self.trace(make_leaking_program(20)), env={"COLUMNS": 80}).stdout.splitlines()
        self.assertLessEqual(len(lines), 40)
        self.assertLessEqual(max(map(len, lines)), 80)
        self.assertEqual([line for line in lines if line != line.rstrip()], [])
        self.assertEqual(lines[1], "Memory grows steadily, from halo.c:30.")
        self.assertRegex(words(lines[4]), r"^Peak 85.6 MiB \(89,784,320 bytes\)")
        self.assertIn("Never freed 79.6 MiB (83,492,864 bytes) in 21 blocks", words("\n".join(lines)))
        self.assertIn("vram check run.log", lines[-2])

    def test_tail_of_a_table_keeps_its_total(self):
        log = self.trace(holding(*(size * MIB for size in range(1, 11))))
        self.assertIn("9 MiB 16% 1 app.c:9 36 MiB 65% 8 (8 more)", self.text("report", log, "--top", "2"))
        self.assertNotIn("more)", self.text("report", log, "--top", "0"))
        self.assertEqual(len(self.device(log, "--top", "2")["at_peak"]["owners"]), 2)

    def test_chart_never_loses_a_short_peak(self):
        lines = [f"a {block} {GIB if block == 12345 else MIB}\nf {block}\n" for block in range(1, 20001)]
        chart = self.vram("report", self.write("spike.trace", "".join(lines))).stdout
        (top_row,) = re.findall(r"1 GiB ┤(.*)", chart)
        self.assertEqual(top_row, " " * (84 * 12345 // 20000) + "█")

    def test_chart_is_ascii_in_an_ascii_locale(self):
        self.assertTrue(self.vram("report", self.trace(make_leaking_program(5)), env={"LC_ALL": "C"}).stdout.isascii())

    def test_output_states_what_a_level_cannot_tell(self):
        program = Program()
        program.matrix(650, 8124)
        level_one = self.text("report", self.trace(program, VRAM_TRACE=1))
        self.assertIn("650 x 8124 float", level_one)
        self.assertIn("at event 1 of 1", level_one)
        self.assertIn("VRAM_TRACE=2", level_one)
        self.assertIn("vram_mark", self.text("report", self.trace(program)))
        self.assertIn("VRAM_TRACE=3", self.text("report", self.trace(program), "--by", "stack"))

    def test_hostile_text_stays_text(self):
        program = Program()
        for step, text in enumerate(HOSTILE * 3):
            program.mark(HOSTILE[3])
            program.allocate(MIB, step % len(HOSTILE), text, tag=text)
        program.allocate(99 * GIB, 1, HOSTILE[3], tag=HOSTILE[2])
        log = self.trace(program, "\x1b[2J.log")
        other = self.trace(holding(1), "other.log")
        for command, status in (
            (["report", log, "--top", "0", "--details"], 0),
            (["check", log, "--no-leaks", "--max-peak", "0", "--max-growth", "0"], 1),
            (["diff", other, log], 0),
        ):
            for shown in (self.vram(*command, status=status), self.vram(*command, "--json", status=status)):
                self.assertNotRegex(shown.stdout + shown.stderr, "[\x1b\x9b\u202e]|two\nlines")
        self.assertIn(r"\x1B[31mred", self.text("report", log, "--top", "0"))
        self.assertNotIn("</script>", self.vram("report", log, "--json").stdout)
        self.assertEqual(
            {owner["tag"] for owner in self.device(log)["at_peak"]["owners"]},
            {text.decode() if b"\xff" not in text else r"bad\xFF\xFEutf8" for text in HOSTILE},
        )

    def test_very_long_tag_and_mark_are_elided(self):
        log = MadeLog()
        for _ in range(9):
            log.mark("m" * 3000)
            log.allocate(MIB, "f app.c:1", keys=f"; Tag = {'t' * 3000}")
        for command, status in ("report", 0), ("check", 1), ("watch", 0):
            output = self.vram(command, self.made(log), status=status).stdout
            self.assertLess(max(map(len, output.splitlines())), 500, command)
        self.assertEqual(self.device("run.log")["at_peak"]["owners"][0]["tag"], "t" * 3000)

    def test_synchronizing_frees_are_counted(self):
        log = MadeLog()
        for keys in "; Wait = 1", "; Wait = 1", "":
            log.free(log.allocate(MIB, keys=keys))
        self.assertEqual(self.device(self.made(log))["device_synchronizations"], 2)
        self.assertIn("3 frees, 2 device synchronizations", self.text("report", "run.log"))

    def test_wide_and_long_names_keep_columns_in_line(self):
        program = Program()
        program.allocate(2 * MIB, 1, "名前.c", tag="first")
        program.allocate(MIB, 2, "/long" * 60 + "/end.c", tag="second")
        rows = self.vram("report", self.trace(program)).stdout.splitlines()
        first, second = (next(row for row in rows if row.endswith(tag)) for tag in ("first", "second"))
        self.assertEqual(first.index("first") + 2, second.index("second"))
        self.assertRegex(second, r"\.\.\..*/end\.c:2")
        self.assertLessEqual(len(second), 120)


if __name__ == "__main__":
    main()
