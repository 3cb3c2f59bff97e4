"""Many logs in one report."""

from harness import GIB, MIB, ToolTest, holding, main
from made_logs import MadeLog


class Ranks(ToolTest):
    def rank(self, rank, program, size=4, **variables):
        return self.trace(
            program, f"job/{9 - rank}.log", OMPI_COMM_WORLD_RANK=rank, OMPI_COMM_WORLD_SIZE=size, **variables
        )

    def test_row_for_each_rank_and_the_imbalance(self):
        for rank, size in enumerate((100, 100, 300, 60)):
            self.rank(rank, holding(size * MIB))
        report = self.json("report", "job")
        self.assertEqual([device["rank"] for device in report["devices"]], [0, 1, 2, 3])
        self.assert_fields(report["imbalance"], highest_peak_bytes=300 * MIB, mean_peak_bytes=140 * MIB)
        self.assert_fields(report, complete=True, missing_ranks=[], failed_first=None, overcommitted_cards=[])
        text = self.text("report", "job")
        self.assertIn("rank 2 gpu:0 peaks at 300 MiB, 114% over the mean of 140 MiB", text)
        self.assertEqual(text.count("Held at the peak"), 1)
        self.assertEqual(self.text("report", "job", "--details").count("Held at the peak"), 4)
        self.assertEqual(self.device("job", "--rank", "3")["peak_live_bytes"], 60 * MIB)

    def test_many_logs_are_counted_in_the_title(self):
        logs = [self.rank(rank, holding(MIB), size=5) for rank in range(5)]
        self.assertRegex(self.text("report", *logs), "^5 logs: 5 processes")

    def test_rank_that_failed_first(self):
        for rank in (0, 2, 1, 3):
            self.rank(rank, holding(MIB, 99 * GIB if rank else MIB))
        self.assertEqual(self.json("report", "job")["failed_first"]["rank"], 2)
        self.assertIn("The first to fail was rank 2", self.text("report", "job"))

    def test_without_times_no_rank_is_reported_as_first(self):
        for rank in (0, 1):
            self.rank(rank, holding(MIB, 99 * GIB), size=2, VRAM_TRACE=1)
        self.assertIsNone(self.json("report", "job")["failed_first"])
        self.assertIn("Several processes failed", self.text("report", "job"))

    def test_missing_rank_fails_the_check_unless_allowed(self):
        for rank in (0, 2):
            self.rank(rank, holding(MIB))
        self.assertEqual(self.json("report", "job")["missing_ranks"], [1, 3])
        self.assertIn("No log from ranks 1, 3 in a job of 4", self.text("check", "job", status=1))
        self.vram("check", "job", "--allow-missing-ranks")

    def test_top_folds_the_ranks_and_keeps_those_that_need_attention(self):
        for rank, size in enumerate((1, 99 * GIB, 2 * MIB, 9 * MIB)):
            self.rank(rank, holding(1, size))
        table = self.text("report", "job", "--top", "2").split("Imbalance")[0]
        self.assertRegex(table, r"Outcome rank 1 gpu:0 .* rank 3 gpu:0 .* \(2 more\) up to 2.00 MiB")

    def test_huge_job_is_not_listed_in_full(self):
        self.rank(0, holding(MIB), size=1000000)
        self.assertEqual(self.json("report", "job")["missing_rank_count"], 999999)
        self.assertIn("and 999,991 more", self.text("report", "job"))

    def test_one_crashed_rank_makes_the_job_incomplete(self):
        crashing = holding(MIB)
        crashing.call("abort")
        self.rank(0, holding(MIB), size=2)
        self.rank(1, crashing, size=2)
        report = self.json("report", "job")
        self.assertFalse(report["complete"])
        self.assertEqual({p["rank"]: p["complete"] for p in report["processes"]}, {0: True, 1: False})

    def test_chosen_rank_ignores_defects_of_the_others(self):
        for rank in range(3):
            program = holding(MIB)
            program.mark(f"on {rank}")
            program.call(*["abort"] * (rank == 1))
            self.rank(rank, program)
        self.assertNotIn("All 4", self.text("check", "job", "--rank", "0", "--rank", "2"))
        self.assertIn("did not end cleanly", self.text("check", "job", "--rank", "1", status=1))
        self.assertIn("No log from rank 3 ", self.text("check", "job", "--rank", "0", "--rank", "3", status=1))
        exported = self.text("export", "job", "--to=csv", "--rank", "2")
        self.assertEqual([rank for rank in range(3) if f"on {rank}" in exported], [2])

    def get_overcommitted_gpus(self, *logs):
        cards = self.json("report", *(logs or ["job"]))["overcommitted_cards"]
        return [(card["processes"], card["caps_bytes"] // GIB) for card in cards]

    def test_limits_that_add_up_to_more_than_a_shared_gpu(self):
        for rank in range(4):
            self.rank(rank, holding(MIB), VRAM_LIMIT="4G")
        self.assertEqual(self.get_overcommitted_gpus(), [])
        self.rank(3, holding(MIB), VRAM_LIMIT="5G")
        self.assertEqual(self.get_overcommitted_gpus(), [(4, 17)])
        self.assertIn("limits add up to 17 GiB: more than the GPU's 16 GiB", self.text("report", "job"))

    def test_other_gpus_hosts_and_runs_do_not_compete(self):
        settings = {"size": 2, "VRAM_LIMIT": "12G", "VRAM_SIMULATE": "2x16G"}
        first = self.rank(0, holding(MIB), CUDA_VISIBLE_DEVICES=0, **settings)
        self.rank(1, holding(MIB), CUDA_VISIBLE_DEVICES=1, **settings)
        self.assertEqual(self.get_overcommitted_gpus(), [])

        second = self.rank(1, holding(MIB), CUDA_VISIBLE_DEVICES=0, **settings)
        self.assertEqual(self.get_overcommitted_gpus(), [(2, 24)])
        elsewhere = self.write("moved.log", (self.directory / second).read_text().replace("Host = ", "Host = other-"))
        self.assertEqual(self.get_overcommitted_gpus(first, elsewhere), [])
        again = self.trace(holding(MIB), "again.log", OMPI_COMM_WORLD_RANK=0, **settings)
        self.assertEqual(self.get_overcommitted_gpus(first, again), [])


class JobLimit(ToolTest):
    def write_member(self, pid, used_mibs, settings="; VRAM_JOB_LIMIT = 1G"):
        log = MadeLog(f"; Launch = a{settings}", pid=pid, interval=pid)
        log.allocate(MIB)
        for used_mib in used_mibs:
            log.add(f"libvram job; DeviceId = 0; Name = x; Limit = {GIB}; Used = {used_mib * MIB}; Processes = {pid}")
        self.made(log, f"job/{pid}.log")

    def test_total_is_merged_from_all_logs(self):
        self.write_member(1, [100, 768])
        self.write_member(2, [300, 256])
        (job,) = self.json("report", "job")["job_limits"]
        self.assert_fields(job, name="x", limit_bytes=GIB, peak_bytes=768 * MIB, latest_bytes=256 * MIB, processes=2)
        self.assertIn("Job 768 MiB at most, 75% of the limit of 1 GiB", self.text("report", "job"))
        self.assertIn("Job: 256 MiB, 25% of the limit of 1 GiB", self.text("watch", "job"))
        self.assertNotIn("ran without", self.text("report", "job"))

    def test_process_without_the_launch_limit_is_named(self):
        self.write_member(1, [100])
        self.write_member(2, [], settings="")
        self.assertIn("pid 2 ran without VRAM_JOB_LIMIT=1G, which pid 1", self.text("report", "job"))


if __name__ == "__main__":
    main()
