"""What the tests that use LD_PRELOAD share."""

import csv
import json

from programs import BUILD, TOOL, ProgramTest  # type: ignore[import]  # Meson puts it on the path

MIB = 1 << 20
HERE = BUILD / "tests/preload"
MOCK = BUILD / "tests/mock_cuda"
PRELOAD = BUILD / "src/interpose/preload/libvram_preload.so"


class PreloadTest(ProgramTest):
    def run_preloaded(self, *command, flags=(), status=0, **settings):
        """Under `vram run`, which prints its report and keeps the log in run.log."""
        output = self.call(TOOL, "run", "--preload", "--trace-file", "run.log", *flags, "--", *command, status=status,
                           LD_LIBRARY_PATH=MOCK, **settings)
        return " ".join(output.split())

    def report(self, *flags):
        output = self.call(TOOL, "report", "run.log", "--json", *flags)
        return json.JSONDecoder().raw_decode(output, output.index("{"))[0]  # warnings may surround it

    def first_device(self):
        return self.report()["devices"][0]

    def events(self, kind):
        self.call(TOOL, "export", "run.log", "--to", "csv", "-o", "events.csv")
        with open(self.directory / "events.csv", encoding="utf-8-sig") as file:
            return [row for row in csv.DictReader(file) if row["event"] == kind]

    def logs(self):
        return sorted(path.name for path in self.directory.glob("*.log*"))
