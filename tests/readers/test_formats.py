"""Each format's clean sample. The v1 samples stand for logs that users have kept, and are never written again."""

import re
import unittest

from reading import FORMATS, ReaderTest, Reading, read, sample

MB = 1 << 20
MEMORY = "on DeviceId = 0; GPU Memory Free = 98 MB of 2048 MB"
V1_STATS = (4, 3, 0, 24302848, 4000, [80000000])


def format_request(rows, cols, element="float"):
    return f"Allocating Matrix<{element}> (Rows = {rows}, Cols = {cols}) buffer {MEMORY}\n"


def format_result(address):
    return f"Allocated DeviceData = {address:016X}\n"


def format_free(address):
    return f"Freed buffer<float> DeviceData = {address:016X} {MEMORY}\n"


class Figures(ReaderTest):
    def test_every_sample(self):
        expected = {
            "v1_level1.log": ("vram", V1_STATS),
            "v1_level2.log": ("vram", V1_STATS),
            "v1_level3.log": ("vram", V1_STATS),
            "cntk_windows.log": ("cntk", (3, 3, 1, 1026400, 2400, [360000000])),
            "cntk_linux_made.log": ("cntk", (6, 3, 0, 2481962000, 2481960000, [2400000000])),
            "rmm_6col_made.csv": ("rmm", (6, 6, 1, 4368368880, 640, [6442450944])),
            "rmm_5col_made.csv": ("rmm", (4, 3, 0, 13500128, 750000, [])),
            "plain.trace": ("plain", (5, 4, 0, 4368370176, 2048, [])),
        }
        for name, (kind, figures) in expected.items():
            with self.subTest(name):
                reading = Reading(FORMATS / name)
                self.assert_no_warning(reading)
                self.assertEqual([(p["format"], p["complete"]) for p in reading.processes], [(kind, 1)])
                self.assertEqual(reading.get_stats(), figures)


class LibraryLog(ReaderTest):
    def test_details(self):
        reading = read(sample("v1_level2.log"))
        process = reading.processes[0]
        self.assertEqual((process["host"], process["level"], process["VRAM_LIMIT"]), ("node7", 2, "64M"))
        self.assertEqual(reading.get_events("device")[0]["limit"], 64 * MB)
        matrix, image, cells, scratch = reading.get_events("allocate")
        self.assertEqual([matrix[key] for key in ("type", "rows", "cols", "site")], ["float", 650, 8124, "solver.c:41"])
        self.assertEqual((matrix["thread"], matrix["total"]), (process["pid"], 64 * MB))
        self.assertEqual((image["rows"], image["cols"], image["bytes"]), (30, 1000, 30720))
        self.assertEqual(cells["tag"].encode("latin-1").decode(), "cells; a = b | \xe9")
        self.assertEqual((scratch["stream"], "stream" in matrix), (1, False))
        self.assertLess(matrix["time"], scratch["time"])
        self.assertEqual(reading.get_events("mark")[0]["tag"], "step")
        failure = reading.get_events("failure")[0]
        self.assertEqual((failure["cause"], failure["inferred"], failure["quiet"]), ("limit", 0, 1))
        held = sum(e["bytes"] for e in reading.get_events("reserve")) - sum(e["bytes"] for e in reading.get_events("release"))
        self.assertEqual(held, reading.get_events("free")[-1]["reserved"])

    def test_resolved_log_needs_no_binary(self):
        reading = Reading(FORMATS / "v1_resolved.log")
        self.assert_no_warning(reading)
        block, matrix = reading.get_events("allocate")[:2]
        self.assertEqual([block[key] for key in ("site", "function", "module")],
                         ["/src/write_log.c:89", "inlined_helper", "/opt/app/solver"])
        self.assertEqual(block["stack"][1:3], ["outer_function /src/write_log.c:95", "main /src/write_log.c:141"])
        self.assertEqual((block["stack"][-1], matrix["site"]), ("_start /opt/app/solver+0x12e1", "solver.c:41"))

    def test_optional_lines_and_keys(self):
        def assert_has(found, **expected):
            self.assertEqual({key: found.get(key) for key in expected}, expected)

        reading = Reading(FORMATS / "v1_additions_made.log")
        self.assert_no_warning(reading)
        assert_has(reading.processes[0], job=9001, launch="prterun-node7-99@1", preloaded=1, guard=512, gap_line=1,
                   mid_run=1, complete=1)
        assert_has(reading.get_events("device")[0], virtual=1)
        assert_has(reading.get_events("peak")[0], bytes=115943360, blocks=203, peak_reserved=125829120, allocations=90210,
                   failures=2, time=12503117)
        assert_has(reading.get_events("peak owner")[0], bytes=104857600, blocks=3, tag="weights", site="solver.c:41")
        assert_has(reading.get_events("untracked")[0], bytes=1090519040, own=553648128, others=536870912)
        assert_has(reading.get_events("mark")[0], tag="forward", depth=2)
        listed, pinned, managed = reading.get_events("allocate")
        assert_has(listed, blocks=4, memory="graph", existing=1)
        assert_has(pinned, device=-2, memory="registered", align=4096, no_wait=1, live=8192, function="forward")
        assert_has(managed, device=-4, memory=None, align=None)
        assert_has(reading.get_events("free")[0], synchronized=1)
        assert_has(reading.get_events("trim")[0], time=13900000)

    def test_keys_of_resets_domains_and_jobs(self):
        text = sample("v1_level2.log").replace("Name = step", "Name = step; Domain = CCCL")
        text = text.replace("; Quiet = 1", "; JobLimit = 900; Quiet = 1").replace("; Stream = legacy", "; Reset = 1")
        reading = read(text + "libvram job; DeviceId = 0; Name = j; Limit = 9; Used = 7; Context = 5; Processes = 2\n")
        self.assert_no_warning(reading)
        self.assertEqual((reading.get_events("mark")[0]["domain"], reading.get_events("failure")[0]["job_limit"]), ("CCCL", 900))
        self.assertEqual([event.get("reset") for event in reading.get_events("free")], [1, None, None])
        self.assertEqual([reading.get_events("job")[0][key] for key in ("name", "limit", "used", "context", "processes")],
                         ["j", 9, 7, 5, 2])

    def test_tag_line_applies_to_the_allocation_before_it(self):
        allocation = format_request(1, 1) + format_result(512)[:-1] + "; Bytes = 4; Live = 4\n"
        untracked = "libvram outside; DeviceId = 0; Bytes = 7\n"
        tag = "libvram tag; DeviceData = {:016X}; Tag = view\n".format
        for lines, expected in ((tag(512), "view"), (untracked + tag(512), "view"), (tag(1024), None),
                                (untracked * 3, None)):
            reading = read(allocation + lines)
            self.assert_no_warning(reading)
            self.assertEqual((reading.events[0]["kind"], reading.events[0].get("tag")), ("allocate", expected))
            self.assertEqual(len(reading.get_events("untracked")), lines.count("outside"))

    def test_gap_differs_from_a_late_start(self):
        head, rest = sample("v1_level1.log").split("Allocating", 1)
        gap = "libvram level; Level = 0\nlibvram level; Level = 1\n"
        for text, facts in ((head + gap + "Allocating" + rest, (0, 1)), (sample("v1_level1.log") + gap, (18, 0))):
            process = read(text).processes[0]
            self.assertEqual((process["gap_line"], process["mid_run"]), facts)

    def test_gap_whose_start_is_lost(self):
        reading = read(sample("v1_level1.log") + "libvram level; Level = 1\n")
        self.assertIn("sets the level that is in force", reading.notes)
        self.assert_no_warning(read(sample("v1_level1.log") + "libvram level; Level = 2\nlibvram level; Level = 1\n"))

    def test_killed_run_and_its_buffer_file(self):
        reading = Reading(FORMATS / "v1_killed.log.gz")
        self.assert_no_warning(reading)
        self.assertEqual(reading.get_stats(), (80, 72, 0, 9000, 8000, []))
        self.assertEqual(reading.processes[0]["complete"], 0)

    def test_unknown_keys_and_lines_are_ignored(self):
        text = sample("v1_level2.log")
        newer = text.replace("; Time =", "; Colour = dark red; Time =")
        unknown = "libvram x; Used = 1\nlibvram copy; DeviceId = 0; Thread = 7\n" + "libvram x; A = 1\n" * 2
        newer = newer.replace("libvram mark", unknown + "libvram mark")
        self.assert_no_warning(read(newer))
        self.assertEqual(read(newer).get_content(), read(text).get_content())

    def test_newer_version_is_rejected(self):
        self.assert_rejected(read(sample("v1_level1.log").replace("Version = 1", "Version = 2")), "line 1 ", "version 2")

    def test_endless_mark_names_are_folded(self):
        marks = "".join(f"libvram mark; Name = step {i}; Time = 1.0\n" for i in range(50010))
        reading = read(sample("v1_level1.log") + marks + "libvram mark; Name = step 7; Time = 2.0\n")
        self.assertEqual([mark["tag"] for mark in reading.get_events("mark")[-2:]], ["step ", "step 7"])
        self.assertEqual(len(reading.get_events("mark")), 50011)

    def test_message_that_quotes_a_tag_is_no_event(self):
        self.assert_no_warning(read(sample("v1_level1.log") + 'vram:   1 B from a.c:1, tag "Freed buffer<float>"\n'))

    def test_result_of_another_request_has_no_size(self):
        lines = sample("v1_level1.log").splitlines(keepends=True)
        reading = read("".join(lines[:8] + lines[10:]))
        self.assertEqual([event["bytes"] for event in reading.get_events("allocate")], [21122400, 30720])
        self.assertIn("line 9 has no Allocating line of its own", reading.notes)

    def test_same_log_twice(self):
        reading = read(sample("v1_level1.log") * 2)
        self.assertEqual([reading.get_stats(process) for process in (0, 1)], [V1_STATS] * 2)
        self.assertIn("read before", reading.notes)

    def test_log_that_ends_with_tracing_off_gets_a_warning(self):
        untraced = sample("v1_level1.log") + "libvram level; Level = 0\n"
        self.assertIn("tracing was off", read(untraced).notes)
        self.assertEqual(read(untraced).processes[0]["ends_with_tracing_off"], 1)
        self.assertEqual(read(untraced + "libvram level; Level = 1\n").processes[0]["ends_with_tracing_off"], 0)

    def test_site_is_the_first_frame_outside_libraries(self):
        stack = "/usr/lib/libvram.so.0+0x10 | /gone/libcudart.so.13+0x20 | /gone/app+0x30 | /gone/app+0x40"
        line = format_result(512)[:-1] + "; Bytes = 4; Site = {}; Stack = " + stack + "\n"
        for logged, site in (("/usr/lib/libvram.so.0+0x10", "/gone/app+0x30"), ("main.c:3", "main.c:3"),
                             ("/usr/local/cuda/include/thrust/a.h:9", "/gone/app+0x30")):
            event = read(format_request(1, 1) + line.format(logged)).events[0]
            self.assertEqual((event["site"], event["stack"]), (site, stack.split(" | ")))

    def test_failures_live_figure_may_be_from_before_other_threads_calls(self):
        text = sample("v1_level2.log")
        stale, count = re.subn(r"(?m)^(Failed .*; Live = )\d+", r"\g<1>1", text)
        self.assertTrue(count)
        self.assertEqual(read(stale).events, read(text).events)


class Cntk(ReaderTest):
    def test_call_stacks_name_the_caller(self):
        first, second, _ = read(sample("cntk_windows.log")).get_events("allocate")
        self.assertEqual(first["site"], "Microsoft::MSR::CNTK::TimesNode::ForwardProp")
        self.assertEqual(len(first["stack"]), 3)
        self.assertNotIn("stack", second)
        self.assertNotIn("site", read(sample("cntk_linux_made.log")).events[0])

    def test_request_with_no_result_is_an_inferred_failure(self):
        reading = read(format_request(1000, 30000) + format_request(10, 10) + format_free(512) + format_request(1, 1) + format_result(1024))
        self.assertEqual([(e["kind"], e.get("cause"), e.get("inferred")) for e in reading.events],
                         [("failure", "device", 1), ("failure", "unknown", 1), ("free", None, None),
                          ("allocate", None, None)])

    def test_another_threads_free_may_precede_the_result(self):
        self.assertEqual(read(format_request(2, 2) + format_free(512) + format_result(512)).get_stats(), (1, 1, 1, 16, 16, []))

    def test_count_that_wrapped(self):
        self.assertEqual(read(format_request(1, -1294967296, "c") + format_result(512)).events[0]["bytes"], 3000000000)

    def test_null_pointer_is_no_block(self):
        reading = read(format_request(0, 5) + "Allocated DeviceData = (nil)\n" + format_free(0) + format_request(1, 1) + format_result(512))
        self.assertEqual(reading.get_stats(), (1, 0, 0, 4, 4, []))

    def test_unknown_type_is_reported_once(self):
        reading = read(format_request(1, 1) + format_result(512) + format_request(2, 2, "quad") + format_result(1024))
        self.assertEqual((reading.malformed_count, reading.get_stats()), (1, (1, 0, 0, 4, 4, [])))
        self.assertIn("line 3 gives no size: its type is unknown", reading.notes)


class Rmm(ReaderTest):
    def test_time_continues_past_midnight(self):
        events = read(sample("rmm_6col_made.csv")).events
        self.assertEqual([event["time"] for event in events[3:7]], [1250, 1602, 1944, 2210])
        self.assertEqual([(e["thread"], e["stream"]) for e in events[1:4]],
                         [(4101, 1), (4107, 0x55D1C8A3E2F0), (4108, 2)])

    def test_deallocate_and_seconds_since_the_epoch(self):
        rows = [("allocate", 0, 1000), ("allocate", 1, 2000), ("deallocate", 0, 1000)]
        for time in ("1700000000.{}", "1.700.000.000,{}", "1.700000000{}E+09"):
            lines = [f"77;{time.format(i)};{action};0x7f000000{block}000;{size};0x1\n"
                     for i, (action, block, size) in enumerate(rows)]
            reading = read("Thread;Time;Action;Pointer;Size;Stream\n" + "".join(lines))
            self.assert_no_warning(reading)
            self.assertEqual((reading.get_stats(), reading.events[2]["time"]), ((2, 1, 0, 3000, 2000, []), 200000))

    def test_file_name_gives_the_device(self):
        reading = Reading(self.write("rmm.dev3.txt", sample("rmm_5col_made.csv")))
        self.assertEqual({event["device"] for event in reading.events}, {3})


class Plain(ReaderTest):
    def test_written_by_hand(self):
        reading = read("a weights 100  # kept\n\ta\t7\t20\r\n\nf 7\na 7 5\nf 7")
        self.assert_no_warning(reading)
        self.assertEqual(reading.get_stats(), (3, 2, 0, 120, 100, []))

    def test_comments_do_not_split_a_run(self):
        reading = read("".join(f"# step {i}\na 1 4096\na {i + 2} 1000\nf 1\n" for i in range(3)))
        self.assert_no_warning(reading)
        self.assertEqual((len(reading.processes), reading.get_stats()), (1, (6, 3, 0, 7096, 3000, [])))

    def test_ids_may_mix_numbers_and_words(self):
        self.assertEqual(read("a 1 4096\na weights 1000000000\nf 1\n").get_stats(), (2, 1, 0, 1000004096, 10**9, []))

    def test_last_line_needs_no_line_end(self):
        reading = read("a 1 4096\na 2 99999999")
        self.assert_no_warning(reading)
        self.assertEqual((reading.get_stats()[3], reading.processes[0]["complete"]), (100004095, 1))

    def test_sizes_as_people_type_them(self):
        for size, expected in (("4096.0", 4096), ("1,048,576", MB), ("4M", 4 * MB), ("1.5 KiB", 1536), ("4.096e3", 4096)):
            with self.subTest(size):
                reading = read(f"a 1 {size}\nf 1 {size}\n")
                self.assert_no_warning(reading)
                self.assertEqual(reading.get_stats(), (1, 1, 0, expected, 0, []))

    def test_saved_by_a_spreadsheet(self):
        for text in ("a,1,4096,\nf,1,\n", '"a";"1";"4.096"\n"f";"1";""\n', 'a,1,"4,096"\nf,1\n'):
            self.assertEqual(read(text).get_stats(), (1, 1, 0, 4096, 0, []))

    def test_invalid_and_ambiguous_sizes_are_malformed(self):
        for entry in ("2 -5", "2 1.5", "2", "2 " + "9" * 19, "2 " + "9" * 30, "2 100 200", "2 512.000", "weights 4X"):
            with self.subTest(entry):
                reading = read(f"a 1 8\na {entry}\nf 1\n")
                self.assertEqual((reading.malformed_count, reading.get_stats()), (1, (1, 1, 0, 8, 0, [])))
                self.assertIn("line 2 ", reading.notes)


if __name__ == "__main__":
    unittest.main()
