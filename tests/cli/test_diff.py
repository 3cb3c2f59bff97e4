"""`vram diff`."""

from harness import MIB, Program, ToolTest, holding, main
from made_logs import MadeLog


def make_program_from_sites(sizes, file="app.c"):
    program = Program()
    for line, size in sizes.items():
        program.allocate(size * MIB, line, file)
    return program


class Diff(ToolTest):
    def get_changes(self, old, new, *flags):
        (device,) = self.json("diff", self.trace(old, "old.log"), self.trace(new, "new.log"), *flags)["devices"]
        return [(owner["name"], owner["at_peak_bytes"]["change"] // MIB) for owner in device["owners"]]

    def test_greatest_change_comes_first(self):
        old, new = make_program_from_sites({10: 5, 20: 9, 30: 1}), make_program_from_sites({10: 5, 20: 2, 25: 3, 30: 11})
        self.assertEqual(self.get_changes(old, new), [("app.c:30", 10), ("app.c:20", -7), ("app.c:25", 3)])
        (device,) = self.json("diff", "old.log", "new.log")["devices"]
        self.assertEqual(device["peak_live_bytes"], {"old": 15 * MIB, "new": 21 * MIB, "change": 6 * MIB})
        text = self.text("diff", "old.log", "new.log", "--top", "1")
        self.assertIn("Peak 15 MiB 21 MiB +6 MiB +40%", text)
        self.assertIn("+10 MiB +10 MiB app.c:30 -4 MiB -4 MiB +1 (2 more)", text)

    def test_run_does_not_differ_from_itself(self):
        self.assertEqual(self.get_changes(holding(MIB), holding(MIB)), [])
        self.assertIn("No owner changed", self.text("diff", "old.log", "new.log"))

    def test_sites_that_only_moved_are_the_same(self):
        old, new = make_program_from_sites({10: 1, 11: 2, 12: 3}, "/a/app.c"), make_program_from_sites({11: 1, 12: 2, 13: 8}, "/b/app.c")
        self.assertEqual(self.get_changes(old, new), [("/b/app.c:13", 5)])
        self.assertIn("was /a/app.c:12", self.text("diff", "old.log", "new.log"))

    def test_site_that_went_and_one_that_came_do_not_shift_the_others(self):
        old, new = make_program_from_sites({10: 50, 20: 1, 30: 7}), make_program_from_sites({20: 1, 30: 7, 40: 60})
        self.assertEqual(self.get_changes(old, new), [("app.c:40", 60), ("app.c:10", -50)])
        self.assertEqual(self.get_changes(old, make_program_from_sites({12: 50, 15: 3, 25: 1, 35: 7})), [("app.c:15", 3)])

    def test_files_of_one_name_are_told_apart_by_their_directories(self):
        old, new = Program(), Program()
        for program, root, lines in (old, "/a", (10, 20)), (new, "/b/c", (20, 10)):
            program.allocate(MIB, lines[0], root + "/flow/util.c")
            program.allocate(2 * MIB, lines[1], root + "/chem/util.c")
        self.assertEqual(self.get_changes(old, new), [])

    def test_functions_that_swapped_order_are_the_same(self):
        for name, first, second, size in ("old.log", 10, 20, 2), ("new.log", 20, 10, 5):
            log = MadeLog()
            log.allocate(MIB, f"mesh app.c:{first}")
            log.allocate(size * MIB, f"solve app.c:{second}")
            self.made(log, name)
        (owner,) = self.json("diff", "old.log", "new.log")["devices"][0]["owners"]
        self.assert_fields(owner, function="solve", site="app.c:10", old_site="app.c:20")

    def test_tags_tell_one_site_apart(self):
        old, new = Program(), Program()
        old.allocate(4 * MIB, tag="weights")
        new.allocate(3 * MIB, tag="cache")
        self.assertEqual(self.get_changes(old, new), [("app.c:1 [weights]", -4), ("app.c:1 [cache]", 3)])
        self.assertEqual(self.get_changes(old, new, "--by", "site"), [("app.c:1", -1)])

    def test_directories_are_compared_rank_by_rank(self):
        for directory, sizes in (("old", (1, 2)), ("new", (1, 5, 7))):
            for rank, size in enumerate(sizes):
                self.trace(holding(size * MIB), f"{directory}/{rank}.log", RANK=rank)
        devices = self.json("diff", "old", "new")["devices"]
        self.assertEqual(
            [(d["rank"], d["peak_live_bytes"]["change"] // MIB) for d in devices], [(0, 0), (1, 3), (2, 7)]
        )
        self.assertIn("rank 2 gpu:0 only in the new run", self.text("diff", "old", "new"))

    def test_incomparable_runs_get_a_warning(self):
        old, new = self.trace(holding(MIB), "old.log", VRAM_TRACE=1), self.trace(holding(MIB), "new.log")
        self.assertIn("--by shape", self.vram("diff", old, new).stderr)
        self.assertIn("No owner changed", self.text("diff", old, new, "--by", "shape"))
        self.assertIn("absent.log", self.get_error("diff", old, "absent.log"))


class Signs(ToolTest):
    def test_decrease_has_a_negative_percentage(self):
        old, new = self.trace(holding(4 * MIB), "old.log"), self.trace(holding(MIB), "new.log")
        self.assertIn("Peak 4 MiB 1 MiB -3 MiB -75%", self.text("diff", old, new))


if __name__ == "__main__":
    main()
