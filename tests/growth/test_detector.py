"""The growth detector meets its documented rates on a sample of the labelled programs, and on the real traces."""

import os
import sys
import unittest
from pathlib import Path

import held_out_families
import tuning_families
from measure import classify_case, count_results, generate_family_cases, generate_trace_cases
from programs import generate_case

TRACE_DIRECTORY = Path(os.environ.get("VRAM_TEST_DATA", "/nonexistent"), "traces")


class Rates(unittest.TestCase):
    def assert_rates(self, cases, max_unknown_share=0.1):
        counts = count_results(VRAM, cases)
        healthy_count = sum(count for result, count in counts.items() if result.startswith("healthy"))
        leaking_count = sum(counts.values()) - healthy_count
        self.assertEqual(counts["leaking passed"], 0)
        self.assertGreaterEqual(counts["leaking failed"], 0.9 * leaking_count)
        self.assertLessEqual(counts["healthy failed"], 0.01 * healthy_count)
        self.assertLessEqual(counts["healthy unanswered"], max_unknown_share * healthy_count)

    def test_tuning_families(self):
        self.assert_rates(generate_family_cases(tuning_families.FAMILIES, range(4)))

    def test_leak_among_similar_long_lived_blocks_does_not_pass(self):
        for family, seed in (tuning_families.worker_threads, 833), (tuning_families.periodic_cleanup, 1427):
            result, _ = classify_case(VRAM, generate_case(family, seed, is_leaking=True))
            self.assertNotEqual(result, "leaking passed")

    def test_cache_that_is_still_filling_seldom_fails(self):
        cases = (generate_case(tuning_families.filling_cache, seed, is_leaking=False) for seed in range(40))
        self.assertLessEqual(count_results(VRAM, cases)["healthy failed"], 10)

    def test_held_out_families(self):
        self.assert_rates(generate_family_cases(held_out_families.FAMILIES, range(7)))

    @unittest.skipUnless(TRACE_DIRECTORY.is_dir(), "VRAM_TEST_DATA has no traces")
    def test_real_traces(self):
        self.assert_rates(generate_trace_cases(TRACE_DIRECTORY, range(2)), max_unknown_share=2 / 19)


if __name__ == "__main__":
    VRAM = sys.argv.pop(1)
    unittest.main(verbosity=2)
