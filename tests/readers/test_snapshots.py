"""PyTorch's snapshots, and pickles that are none."""

import gzip
import os
import pickle
import unittest
from datetime import datetime, timedelta, timezone

from reading import ReaderTest, Reading, read
from snapshots import BASE, MIB, START_US, block, entry, frame, segment, training


def load(data, protocol=4):
    return read(pickle.dumps(data, protocol))


def regions(reading):
    return [(e["kind"], (e["address"] - BASE) // MIB, e["bytes"] // MIB, e["reserved"] // MIB)
            for e in reading.events if e["kind"] in ("reserve", "release")]


class Snapshots(ReaderTest):
    def test_every_protocol(self):
        for protocol in range(2, 6):
            reading = load(training(), protocol)
            self.assert_no_warning(reading)
            self.assertEqual(reading.get_stats(), (4, 2, 0, 4000 + 5 * MIB, 4000, [1 << 33]))
        self.assertEqual(read(gzip.compress(pickle.dumps(training()))).events, reading.events)

    def test_snapshot_beside_the_log_of_its_process_is_left_out(self):
        start = datetime.fromtimestamp(START_US / 1e6, timezone.utc)
        for name, address, log_start, process_count in (("rank0.pickle", BASE, start, 1),
                                                        ("a.pickle", BASE, start, 1),
                                                        ("rank1.pickle", BASE, start, 2),
                                                        ("a.pickle", BASE + 2 * MIB, start, 2),
                                                        ("a.pickle", BASE, start - timedelta(minutes=1), 2),
                                                        ("a.pickle", BASE, start + timedelta(minutes=1), 2)):
            (self.directory / name).write_bytes(pickle.dumps(training()))
            (self.directory / "run.log").write_text(
                f"libvram log; Version = 1; Run = {1:016X}; Pid = 7; Host = node; Rank = 0; "
                f"Start = {log_start:%Y-%m-%dT%H:%M:%S.%f}Z; Level = 3\n"
                f"Allocated DeviceData = {address:016X}; DeviceId = 0; GPU Memory Free = 1 MB of 2 MB; Rows = 1; "
                "Cols = 512; Bytes = 512; Kind = pytorch; Time = 0.500000\n")
            reading = Reading(self.directory)
            self.assertEqual(len(reading.processes), process_count, (name, address, log_start))
            self.assertEqual("it is left out" in reading.notes, process_count == 1)
            (self.directory / name).unlink()

    def test_details(self):
        reading = load(training())
        self.assertEqual([(e.get("existing"), e["stream"], e.get("time")) for e in reading.get_events("allocate")],
                         [(1, 1, None), (1, 1, None), (None, 1, 0), (None, 0x5500, 21)])
        self.assertEqual(regions(reading), [("reserve", 0, 2, 2), ("reserve", 64, 20, 22), ("release", 64, 20, 2)])
        failure = reading.get_events("failure")[0]
        self.assertEqual((failure["cause"], failure["free"], failure["inferred"]), ("device", 1 << 30, 0))
        self.assertEqual([e["kind"] for e in reading.events[-4:]], ["failure", "mark", "free", "release"])

    def test_site_is_the_users_own_frame(self):
        event = load(training()).get_events("allocate")[2]
        self.assertEqual(event["site"], "/home/ada/train.py:31")
        self.assertEqual(event["stack"], ["forward /env/lib/python3.12/site-packages/torch/nn/linear.py:125",
                                          "step /home/ada/train.py:31"])

    def test_backward_pass_has_only_native_frames(self):
        frames = [frame("??", 0, name) for name in
                  ("torch::unwind::unwind()", "at::empty(long)", "torch::autograd::generated::MmBackward0::apply(int)")]
        event = load({"device_traces": [[entry("alloc", 0, 8, frames=frames)]]}).events[0]
        self.assertEqual((event["site"], len(event["stack"])), ("torch::autograd::generated::MmBackward0::apply", 2))

    def test_expandable_segments_are_released_in_part(self):
        history = [entry("segment_map", 4 * MIB, 4 * MIB), entry("alloc", 0, 8),
                   entry("segment_unmap", 2 * MIB, 4 * MIB)]
        reading = load({"segments": [segment(0, 2 * MIB), segment(6 * MIB, 2 * MIB)], "device_traces": [history]})
        held = {}
        for kind, start, size, _ in regions(reading):
            if kind == "reserve":
                held[start] = size
            else:
                self.assertEqual(held.pop(start), size)
        self.assertEqual((held, max(region[3] for region in regions(reading))), ({0: 2, 6: 2}, 8))

    def test_gpus_are_merged_by_time(self):
        reading = load({"device_traces": [[entry("alloc", 0, 1, 5), entry("alloc", 512, 3, 9)], [],
                                          [entry("alloc", 0, 2, 7)]]})
        self.assertEqual([(e["device"], e["time"]) for e in reading.events], [(0, 0), (2, 2), (0, 4)])

    def test_concatenated_snapshots_are_a_process_each(self):
        reading = read(pickle.dumps(training()) * 2)
        self.assertEqual([reading.get_content(0), reading.get_content(1)], [load(training()).get_content()] * 2)

    def test_trailing_bytes_are_ignored_with_one_warning(self):
        for trailer in (b"\n", bytes(512), b"done\n"):
            reading = read(pickle.dumps(training()) + trailer)
            self.assertEqual((reading.error, reading.unread, reading.events), (None, [], load(training()).events))
            self.assertEqual(reading.notes, "standard input: the snapshot is whole, and the bytes that follow it are ignored.")

    def test_no_history(self):
        reading = load([segment(0, 2 * MIB, [block(0, 700), block(1024, 9, "active_awaiting_free")])])
        self.assertEqual(reading.get_stats(), (2, 0, 0, 709, 709, []))
        self.assertIn("_record_memory_history", reading.notes)

    def test_history_with_no_allocation_gets_a_warning(self):
        history = [entry("snapshot", 0, 0)]
        reading = load({"segments": [segment(0, 2 * MIB, [block(0, 700)])], "device_traces": [history]})
        self.assertIn("its history has no allocation", reading.notes)

    def test_older_versions_keep_frames_under_a_blocks_history(self):
        uses = [{"frames": [frame("model.py", line, "run")]} for line in (12, 99)]
        event = load([segment(0, 2 * MIB, [{**block(0, 700), "history": uses}])]).get_events("allocate")[0]
        self.assertEqual((event["site"], event["function"]), ("model.py:12", "run"))

    def test_free_counts_when_requested_if_it_is_never_seen_to_complete(self):
        history = [entry("alloc", 0, 300), entry("free_requested", 0, 300), entry("alloc", 512, 100),
                   entry("alloc", 0, 50), entry("free_requested", 512, 100), entry("alloc", 1024, 7),
                   entry("free_completed", 512, 100), entry("free_requested", 1024, 7), entry("free_requested", 0, 50)]
        blocks = [block(1024, 7, "active_awaiting_free")]
        reading = load({"segments": [segment(0, 2 * MIB, blocks)], "device_traces": [history]})
        self.assertEqual(reading.get_stats(), (4, 3, 0, 300, 7, []))
        self.assertEqual([event["line"] for event in reading.get_events("free")], [2, 7, 9])

    def test_cause_of_a_failure(self):
        def failure(size, free, pool=(0, 0), used=0):
            cache = {**segment(0, 800 * MIB, [block(0, used * MIB)] if used else []), "segment_pool_id": pool}
            oom = {"action": "oom", "size": size * MIB, "device_free": free * MIB}
            event = load({"segments": [cache], "device_traces": [[oom]]}).get_events("failure")[0]
            return event["cause"], event["private"] // MIB

        self.assertEqual(failure(200, 50), ("fragmentation", 0))
        self.assertEqual(failure(200, 50, pool=(1, 0)), ("graphs", 800))
        self.assertEqual(failure(200, 50, pool=(0, 2), used=300), ("graphs", 500))
        self.assertEqual(failure(200, 50, pool=(1, 0), used=700), ("device", 100))
        self.assertEqual(failure(90, 7000), ("fraction", 0))
        self.assertEqual(failure(5, 12), ("unknown", 0))

    def test_host_memory_is_the_pinned_device(self):
        for history in ([entry("alloc", 0, 900)], [[entry("alloc", 0, 900)]], []):
            reading = load({**training(), "host_segments": [segment(0, MIB, [block(0, 900)])], "host_traces": history})
            self.assertEqual([e["bytes"] for e in reading.get_events("allocate") if e["device"] == -2], [900])

    def test_rank_comes_from_the_name(self):
        (self.directory / "Rank_7").mkdir()
        for name, rank in (("rank0_memory.pickle", 0), ("mem-rank-12.pkl", 12), ("Rank_7/step9.pickle", 7),
                           ("frank3.pickle", -1), ("step3.pickle", -1)):
            self.assertEqual(Reading(self.write(name, pickle.dumps(training()))).processes[0]["rank"], rank)

    def test_malformed_entries_are_counted(self):
        history = [entry("alloc", 0, 8), entry("alloc", 512, -1), entry("alloc", 0, 1 << 70), 7]
        reading = load({"device_traces": [history]})
        self.assertEqual((reading.malformed_count, reading.get_stats()[0]), (3, 1))


class Rejections(ReaderTest):
    def test_nothing_is_executed(self):
        target = self.directory / "made"

        class Call:
            def __reduce__(self):
                return os.mkdir, (str(target),)

        for protocol in (2, 4):
            self.assert_rejected(load({"segments": [Call()]}, protocol), "asks for a Python class or function")
        self.assertFalse(target.exists())

    def test_file_over_the_limit_is_not_read_first(self):
        path = self.write("huge.pickle", b"\x80\x04")
        os.truncate(path, (2 << 30) + 1)
        self.assert_rejected(Reading(path), "over the limit of 2 GiB")

    def test_each_error_names_its_cause(self):
        history = [entry("alloc", 0, 8)]
        cases = [
            (pickle.dumps({"weights": [1.5]}), "no PyTorch snapshot"),
            (pickle.dumps({"segments": [], "device_traces": [[]]}), "no events"),
            (pickle.dumps(training())[:-40], "cut short"),
            (pickle.dumps({"device_traces": [history, history]}), "one list in several places"),
            (b"\x80\x04" + b"]" * 200 + b"a" * 199 + b".", "deeper than the limit of 100"),
            (b"\x80\x04" + b"(" * 200, "deeper than the limit of 100"),
            (b"\x80\x04\x8d" + b"\xff" * 8, "longer than the limit of 1 MiB"),
            (b"\x80\x04Nr\xff\xff\xff\xff.", "broken at byte"),
            (b"\x80\x04h\x05.", "broken at byte"),
            (b"\x80\x04NNa.", "broken at byte"),
        ]
        for content, part in cases:
            with self.subTest(part):
                self.assert_rejected(read(content), part)


if __name__ == "__main__":
    unittest.main()
