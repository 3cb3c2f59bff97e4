"""vram replay: a log's calls through the real pool."""

import resource

from harness import GIB, KIB, MIB, Program, ToolTest, holding, main
from made_logs import MadeLog

RMM_HEADER = "Thread,Time,Action,Pointer,Size,Stream\n"


def churn():
    program = Program()
    kept = []
    for step in range(60):
        kept.append(program.allocate((1 + step * 37 % 23) * 300 * KIB + step))
        if step % 3:
            program.free(kept.pop(step * 7 % len(kept)))
    return program


def on_partitions(**sizes):
    program = Program()
    for name, size in sizes.items():
        program.call("device", name)
        program.allocate(size)
    return program


class Replay(ToolTest):
    def only_device(self, *arguments, **options):
        (device,) = self.json("replay", *arguments, **options)["devices"]
        return device

    def test_log_replays_to_its_own_figures(self):
        for settings in {}, {"VRAM_LIMIT": "1G", "VRAM_GROWTH": "off"}, {"VRAM_FRACTION": 0.5}, {"VRAM_POOL": "off"}:
            with self.subTest(settings):
                log = self.trace(churn(), **settings)
                logged = self.device(log)
                same = "peak_live_bytes peak_reserved_bytes allocations driver_allocations card_bytes limit_bytes"
                self.assert_fields(self.only_device(log), **{key: logged[key] for key in same.split()})

    def test_flags_change_the_gpu_and_the_limit(self):
        log = self.trace(holding(3 * GIB, 2 * GIB), VRAM_FRACTION=0.5)
        self.assert_fields(self.only_device(log, "--simulate", "12G"), card_bytes=12 * GIB, limit_bytes=6 * GIB)
        self.assert_fields(self.only_device(log, "--limit", "10G", "--growth", "off"), peak_reserved_bytes=10 * GIB)
        failure = self.only_device(log, "--limit", "4G", status=1)["first_failure"]
        self.assert_fields(failure, call=2, bytes=2 * GIB, cause="limit")
        self.assertIn("from app.c:2: with 3 GiB in use", self.text("replay", log, "--limit", "4G", status=1))
        log = self.trace(holding(3 * GIB, 2 * GIB))
        self.assertEqual(self.only_device(log, "--simulate", "4G", status=1)["first_failure"]["cause"], "device")

    def test_max_idle_is_the_logs_unless_a_flag_replaces_it(self):
        program = Program()
        program.free(program.allocate(GIB))
        log = self.trace(program, VRAM_MAX_IDLE=0)
        self.assertEqual(self.json("replay", log)["driver_frees"], 1)
        self.assertEqual(self.json("replay", log, "--max-idle", "100%")["driver_frees"], 0)
        self.assertIn("VRAM_MAX_IDLE=1G", self.text("fit", log, "--max-idle", "1G"))

    def test_continues_without_a_failed_block(self):
        trace = self.write("t", "a 1 9000000\na 2 1000\nf 1\na 3 2000\n")
        result = self.json("replay", trace, "--limit", "4M", status=1)
        self.assert_fields(result, ok=False, failure_count=1, allocations=2, peak_live_bytes=3000)

    def test_environment_is_ignored_and_no_log_is_written(self):
        log = self.trace(churn())
        before = (self.directory / log).read_bytes()
        variables = {
            "VRAM_LIMIT": "1M",
            "VRAM_FRACTION": "nonsense",
            "VRAM_FAIL_AT": 1,
            "CUDA_VISIBLE_DEVICES": "",
            "VRAM_TRACE": 2,
            "VRAM_TRACE_FILE": log,
            "VRAM_SIMULATE": "1M",
            "VRAM_LOG_PLACEMENT": 1,
        }
        for command in "replay", "fit":
            result = self.vram(command, log, env=variables)
            self.assertEqual((result.stdout, result.stderr), (self.vram(command, log).stdout, ""))
        self.assertEqual((self.directory / log).read_bytes(), before)
        self.assertEqual([path.name for path in self.directory.iterdir()], [log])

    def test_no_memory_is_touched_whatever_the_log_asked_for(self):
        log = self.trace(holding(MIB))
        text = (self.directory / log).read_text().replace("\n", "; VRAM_DEBUG = nan\n", 1)
        self.write(log, text.replace(f"= {MIB}", f"= {GIB}"))
        self.assertEqual(self.json("replay", log)["peak_live_bytes"], GIB)
        self.assertLess(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * KIB, GIB // 2)
        self.assertIn("has no flag --debug", self.get_error("replay", log, "--debug", "nan"))

    def test_logged_failure_is_tried_again(self):
        log = self.trace(holding(40 * MIB, 40 * MIB), VRAM_LIMIT="64M")
        self.assertIn("that failed in the log too", self.text("replay", log, status=1))
        self.assert_fields(self.json("replay", log, "--limit", "80M"), ok=True, peak_live_bytes=80 * MIB)
        self.assert_fields(self.json("replay", log, "--ignore-failures"), ok=True, peak_live_bytes=40 * MIB, notes=[])

    def test_expected_and_injected_failures_are_left_out(self):
        program = holding(MIB, MIB)
        program.allocate(100 * GIB, quiet=True)
        self.assert_fields(self.json("replay", self.trace(program, VRAM_FAIL_AT=2)), ok=True, allocations=1)

    def test_pooled_cuda_malloc_keeps_its_page_alignment(self):
        def get_reserved_bytes(keys):
            log = MadeLog()
            for _ in range(200):
                log.allocate(2 * MIB + 512, keys=keys)
            return self.json("replay", self.write("made.log", log.text()))["peak_reserved_bytes"]

        self.assertLess(get_reserved_bytes(""), 600 * MIB)
        self.assertGreater(get_reserved_bytes("; NoWait = 1"), 790 * MIB)

    def test_streams_are_replayed(self):
        def waits(second_stream):
            calls = [("allocate", "0x10"), ("free", "0x10"), ("allocate", second_stream)]
            rows = [
                f"1,00:00:00.00000{i},{verb},0x1000,{64 * MIB},{stream}\n" for i, (verb, stream) in enumerate(calls)
            ]
            result = self.json("replay", self.write("rmm.csv", RMM_HEADER + "".join(rows)), "--limit", "64M")
            return result["device_waits"], result["stream_waits"]

        self.assertEqual(waits("0x10"), (0, 0))
        self.assertEqual(waits("0x20"), (0, 0))  # a simulated stream has always finished
        plain = self.write("t", f"a 1 {64 * MIB}\nf 1\na 2 {64 * MIB}\n")
        self.assertEqual(self.json("replay", plain, "--limit", "64M")["device_waits"], 1)

    def test_partitions_keep_their_sizes_and_names(self):
        log = self.trace(on_partitions(flow=5 * GIB, chem=GIB), VRAM_PARTITIONS="flow=6G,chem=2G")

        def reserved(*flags):
            return [device["peak_reserved_bytes"] // GIB for device in self.json("replay", log, *flags)["devices"]]

        self.assertEqual(reserved(), [6, 2])
        self.assertEqual(reserved("--partitions", "chem=1G,flow=5G"), [5, 1])
        self.assertEqual(reserved("--partitions", "7G,3G"), [7, 3])
        self.assertEqual(reserved("--device", "chem", "--limit", "1G"), [1])
        self.assertIn("add up to 8 GiB, but the GPU has 7 GiB", self.text("replay", log, "--simulate", "7G", status=1))

    def test_each_process_and_gpu_gets_a_gpu_of_its_own(self):
        for rank in range(2):
            program = on_partitions(**{"gpu:0": 3 * GIB, "gpu:1": (5 + rank) * GIB, "cpu:0": MIB})
            self.trace(program, f"logs/{rank}.log", VRAM_SIMULATE="4G,8G", RANK=rank)
        result = self.json("replay", "logs")
        self.assert_fields(result, ok=True, allocations=4, peak_live_bytes=6 * GIB)
        self.assertEqual(
            [(device["rank"], device["card_bytes"] // GIB) for device in result["devices"]],
            [(0, 4), (0, 8), (1, 4), (1, 8)],
        )

    def test_blocks_that_a_log_loses_track_of_do_not_pile_up(self):
        program = Program()
        program.call("level", 2)
        for size in 10 * MIB, 100 * MIB, MIB:
            program.allocate(size)
        program.call("level", 0)
        program.free(1, 2)
        program.call("level", 2)
        program.allocate(110 * MIB)
        log = self.trace(program, VRAM_TRACE=None, VRAM_LIMIT="111M", VRAM_GROWTH="off")
        self.assertEqual(self.json("replay", log)["peak_live_bytes"], 111 * MIB)
        lost_free = self.write("rmm.csv", RMM_HEADER + "1,00:00:00.000001,allocate,0x1000,4096,0x0\n" * 3)
        self.assert_fields(self.json("replay", lost_free), allocations=3, peak_live_bytes=4096)

    def test_what_cannot_be_replayed_is_rejected_once(self):
        trace = self.write("t", "a 1 1000\n")
        for flags, reason in [
            (["--fraction", "0.5"], "Add --simulate SIZE"),
            (["--simulate", "off"], "always simulates"),
            (["--limit", "4096"], "has no unit"),
            (["--simulate", "4G", "--partitions", "3G,3G"], "asks for 6 GiB"),
        ]:
            self.assertEqual(self.get_error("replay", trace, *flags).count(reason), 1)
        self.assertIn("nothing to replay", self.get_error("replay", self.trace(on_partitions(**{"cpu:0": MIB}))))

    def test_huge_request_fails_and_does_not_wrap(self):
        result = self.json("replay", self.write("t", f"a 1 {(1 << 48) + 1}\n"), "--simulate", "1G", status=1)
        self.assert_fields(result, allocations=0, failure_count=1)


if __name__ == "__main__":
    main()
