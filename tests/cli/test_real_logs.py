"""Real logs, snapshots and traces give their published figures."""

from harness import DATA, ToolTest, main

KEYS = ("allocations", "frees", "unmatched_frees", "peak_live_bytes", "live_at_end_bytes")


class RealLogs(ToolTest):
    def test_logs(self):
        for name, figures, failures in (
            ("cntk_page.log", (10, 11, 2, 35225664, 5416), [(108955528, "device", True)]),
            ("cntk_linux_made.log", (6, 3, 0, 2481962000, 2481960000), [(2400000000, "device", True)]),
            ("rmm_6col_real.csv", (1, 1, 0, 1024, 0), []),
            ("rmm_6col_made.csv", (6, 6, 1, 4368368880, 640), [(6442450944, "unknown", False)]),
            ("rmm_5col_made.csv", (4, 3, 0, 13500128, 750000), []),
        ):
            with self.subTest(name):
                device = self.device(DATA / "logs" / name)
                self.assert_fields(device, **dict(zip(KEYS, figures)))
                self.assertEqual([(f["bytes"], f["cause"], f["inferred"]) for f in device["failures"]], failures)

    def test_cntk_log_report(self):
        text = self.text("report", DATA / "logs/cntk_page.log")
        for part in ("108,955,528 bytes", "98 MB free", "inferred", "35,225,664 bytes", "5,416 bytes"):
            self.assertIn(part, text)
        self.assertIn("10 allocations, 11 frees (2 unmatched)", text)

    def test_log_with_no_events_is_never_a_pass(self):
        for command in ("report", "check"):
            self.assertIn("cntk_no_events.log", self.get_error(command, DATA / "logs/cntk_no_events.log"))

    def test_single_pass_snapshot_is_not_steady_growth(self):
        for snapshot in (DATA / "snapshots").glob("*.pickle"):
            self.assertNotEqual(self.device(snapshot)["growth_status"], "steady", snapshot)

    def test_snapshots(self):
        keys = ("allocations", "older_allocations", "frees", "peak_live_bytes", "live_at_end_bytes")
        for name, figures, reserved in (
            ("attention_tiny", (36, 0, 26, 3249143816, 31719428), 3781165056),
            ("lm_forward_bf16", (1074, 137, 937, 779837440, 523811840), 861929472),
            ("lm_backward_windows", (1950, 229, 1721, 13923997700, 1373919236), 14180941824),
        ):
            with self.subTest(name):
                device = self.device(DATA / f"snapshots/{name}.pickle", "--top", "0")
                self.assert_fields(device, peak_reserved_bytes=reserved, **dict(zip(keys, figures)))
                self.assertEqual(sum(owner["bytes"] for owner in device["at_peak"]["owners"]), figures[3])

    def test_traces(self):
        for row in self.trace_figures():
            with self.subTest(row["name"]):
                device = self.device(DATA / f"traces/{row['name']}.trace.gz")
                self.assert_fields(device, **{key: int(row.get(key, 0)) for key in KEYS})


if __name__ == "__main__":
    main(needs_data=True)
