"""replay and fit on the traces and snapshots of real programs."""

from harness import DATA, ToolTest, main


class RealReplays(ToolTest):
    def check_fit(self, path):
        result = self.json("fit", path)
        limit = result["smallest_limit_bytes"]
        self.assertLessEqual(self.json("replay", path, "--limit", f"{limit}B")["peak_reserved_bytes"], limit)
        self.assertLess(limit, 1.3 * result["devices"][0]["needed_bytes"])

    def test_every_trace_replays_to_its_peak_and_fits_its_limit(self):
        for row in self.trace_figures():
            with self.subTest(row["name"]):
                path = DATA / f"traces/{row['name']}.trace.gz"
                self.assert_fields(
                    self.json("replay", path),
                    ok=True,
                    peak_live_bytes=int(row["peak_live_bytes"]),
                    allocations=int(row["allocations"]),
                )
                self.check_fit(path)

    def test_every_snapshot_replays_to_its_peak_and_fits_its_limit(self):
        paths = sorted(DATA.glob("snapshots/*.pickle"))
        self.assertTrue(paths)
        for path in paths:
            with self.subTest(path.name):
                self.assertEqual(self.json("replay", path)["peak_live_bytes"], self.device(path)["peak_live_bytes"])
                self.check_fit(path)


if __name__ == "__main__":
    main(needs_data=True)
