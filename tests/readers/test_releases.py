"""Logs that released versions wrote keep the figures that those versions reported. The samples are never rewritten."""

import json
import os
import subprocess
import unittest

from reading import FORMATS, ReaderTest

KEYS = ("allocations", "frees", "peak_live_bytes", "live_at_end_bytes", "peak_reserved_bytes", "failure_count")

# Whether the run is complete, then KEYS for its first device. The v1 samples are of commit 39c7500.
EXPECTED = {
    "v1_level1.log": (True, 4, 3, 24302848, 4000, None, 1),
    "v1_level2.log": (True, 4, 3, 24302848, 4000, 29360128, 1),
    "v1_level3.log": (True, 4, 3, 24302848, 4000, 29360128, 1),
    "v1_killed.log.gz": (False, 80, 72, 9000, 8000, None, 0),
    "df653d8/level3.log": (True, 4, 3, 24302848, 4000, 29360128, 1),
    "df653d8/stderr.log.gz": (True, 30, 27, 4000, 3000, None, 0),  # with a dump in it
    "df653d8/rotated.log.gz": (False, 290, 190, 101000, 100000, 2097152, 0),  # killed, with a buffer file
    "df653d8/summed.log.gz": (True, 1101, 300, 801000, 800000, 2097152, 0),  # rotated, with aggregated blocks
    "df653d8/exec.log": (True, 3, 1, 9000000, 500, 9000448, 0),
    "df653d8/transfer.log": (True, 6, 4, 8721000, 4001000, 12090368, 0),  # from the preload to libvram and back
}


class ReleasedLogs(ReaderTest):
    def test_peaks_and_end_figures_are_unchanged(self):
        for name, expected in EXPECTED.items():
            with self.subTest(name):
                report = json.loads(subprocess.check_output([os.environ["VRAM"], "report", "--json", FORMATS / name]))
                self.assertEqual((len(report["processes"]), report["damaged_lines"]), (1, 0))
                self.assertEqual((report["complete"], *(report["devices"][0][key] for key in KEYS)), expected)


if __name__ == "__main__":
    unittest.main()
