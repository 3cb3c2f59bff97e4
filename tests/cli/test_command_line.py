"""Help, usage errors, colour, progress and the manual."""

import gzip
import os
import pty
import re
import select
import subprocess
from pathlib import Path

from harness import GIB, MIB, VRAM, ToolTest, environment, holding, main, read_terminal

DOCS = Path(__file__).resolve().parents[2] / "docs/tool.md"


def collect_keys(value):
    if isinstance(value, dict):
        return set(value) | collect_keys(list(value.values()))
    return set().union(*map(collect_keys, value)) if isinstance(value, list) else set()


class Help(ToolTest):
    def commands(self):
        names = re.findall(r"^  ([a-z]+)  ", self.vram("--help").stdout, re.MULTILINE)
        self.assertLessEqual({"report", "check", "diff", "export"}, set(names))
        return names

    def test_every_command_has_help_with_examples(self):
        for name in self.commands():
            shown = self.vram(name, "--help").stdout
            self.assertRegex(shown, rf"(?s)^Usage: vram {name} .*Examples:.*vram {name}")
            self.assertEqual(self.vram("help", name).stdout, shown)

    def test_man_page_and_the_docs_have_every_command_and_flag(self):
        man_page = Path(VRAM).with_name("vram.1").read_text().replace("\\-", "-")
        docs = DOCS.read_text()
        self.assertIn("VRAM_LIMIT", man_page)
        for name in self.commands():
            own_flags = self.vram(name, "--help").stdout.split("-h, --help")[0]
            for text in [f"vram {name}", *re.findall(r"^  (?:-\w, )?(--[a-z-]+)", own_flags, re.MULTILINE)]:
                self.assertTrue(text in man_page, f"the man page lacks {text}")
                self.assertTrue(text in docs, f"docs/tool.md lacks {text}")

    def test_docs_have_every_json_key(self):
        program = holding(MIB, 99 * GIB)
        for _ in range(12):
            program.mark()
            program.free(program.allocate(MIB))
            program.allocate(MIB)
        logs = [self.trace(program, f"{rank}.log", RANK=rank, VRAM_LIMIT="12G") for rank in (0, 1)]
        outputs = [self.json("report", *logs), self.json("check", *logs, status=1)]
        outputs.append(self.json("diff", self.trace(holding(1)), logs[0]))
        columns = self.vram("export", logs[0], "--to=csv").stdout.split()[0].split(",")
        documented = set(re.findall(r"`(\w+)`", DOCS.read_text()))
        self.assertEqual((collect_keys(outputs) | set(columns)) - documented, set())

    def test_version(self):
        self.assertRegex(self.vram("--version").stdout, r"^vram \d+\.\d+\.\d+\n$")


class Usage(ToolTest):
    def test_mistakes_are_explained(self):
        log = self.trace(holding(MIB))
        for arguments, explanation in (
            ([], "Usage: vram COMMAND"),
            (["reprot", log], 'Did you mean "report"?'),
            (["--verison"], 'Did you mean "--version"?'),
            ([log], "vram report run.log"),
            (["\x1b[2Jxyzzy"], r"\x1B[2Jxyzzy"),
            (["report", log, "--jsno"], "Did you mean --json?"),
            (["check", log, "--max-peek=1G"], "Did you mean --max-peak?"),
            (["check", log, "--warm", "1"], "Did you mean --warmup?"),
            (["report", log, "--xyzzy"], "See vram report --help"),
            (["report"], "report needs LOG"),
            (["diff", log, log, "third"], '"third" is one word too many'),
            (["report", log, "--top"], "--top needs a value"),
            (["report", log, "--tag", "--json"], "--tag needs a value"),
            (["report", log, "--top", "-1"], '--top "-1"'),
            (["report", log, "--json=yes"], "--json takes no value"),
            (["report", log, "--by", "size"], "site|tag|shape|stack"),
            (["check", log, "--max-peak", "4096"], '--max-peak "4096" has no unit'),
            (["check", log, "--max-peak="], '--max-peak ""'),
        ):
            with self.subTest(arguments=arguments):
                result = self.vram(*arguments, status=2)
                self.assertIn(explanation, result.stderr)
                self.assertEqual(result.stdout, "")

    def test_flags_go_anywhere_until_two_dashes(self):
        self.trace(holding(MIB, MIB), "--odd name.log")
        first = self.vram("report", "--top=1", "--", "--odd name.log").stdout
        self.assertIn("(1 more)", first)
        self.assertIn("vram fit './--odd name.log'", self.vram("report", "./--odd name.log", "--top", "1").stdout)

    def test_standard_input_is_read(self):
        self.assertEqual(self.json("report", "-", input="a 1 640\n")["devices"][0]["peak_live_bytes"], 640)

    def test_failed_write_is_an_error(self):
        log = self.trace(holding(*[MIB] * 200))
        for arguments in (["--help"], ["report", log], ["check", log], ["export", log, "--to=csv"]):
            with open("/dev/full", "w") as full:
                self.assertIn("No space left", self.get_error(*arguments, stdout=full))

    def test_no_output_replaces_a_log_of_any_kind(self):
        text = (self.directory / self.trace(holding(MIB))).read_bytes()
        logs = {
            "r0.log": text,
            "header.log": text.splitlines(keepends=True)[0],
            "packed.gz": gzip.compress(text),
            "slurm.out": b"converged\n" * 20000 + text,
            "plain": b"a 1 640\nf 1\n",
            "rmm.csv": b"Thread,Time,Action,Pointer,Size,Stream\n1,00:00:00.000001,allocate,0x1000,4096,0x0\n",
        }
        for name, content in logs.items():
            self.write(name, content)
            for command in ["report", "--html"], ["export", "--to=csv", "-o"]:
                self.assertIn(f"overwrite {name}, which is a log", self.get_error(*command, name, "run.log"))
                self.assertEqual((self.directory / name).read_bytes(), content)

    def test_earlier_output_is_replaced(self):
        log = self.trace(holding(MIB))
        for command in ["report", "--html"], *(["export", f"--to={to}", "-o"] for to in ("csv", "jsonl", "perfetto")):
            for _ in range(2):
                self.vram(*command, "out", log)


class Terminals(ToolTest):
    def test_invisible_and_direction_marks_are_escaped(self):
        marks = "\u00ad\u061c\u200b\u200e\u200f\u202a\u2060\u2066\ufeff\U000e0041"
        tag = f"a{marks}z \u0645\u06cc\u200c\u062e"
        program = holding()
        program.allocate(MIB, tag=tag)
        raw = (self.directory / self.trace(program)).read_text()
        for mark in marks:  # as an older library wrote them
            raw = raw.replace("".join(f"\\x{byte:02X}" for byte in mark.encode()), mark)
        for log in "run.log", self.write("raw.log", raw):
            for command in ["report"], ["report", "--json"], ["report", "--html=-"], ["export", "--to=csv"]:
                self.assertNotRegex(self.vram(*command, log).stdout, f"[{marks}]")
            self.assertIn("\u0645\u06cc\u200c\u062e", self.vram("report", log).stdout)
            self.assertEqual(self.device(log)["at_peak"]["owners"][0]["tag"], tag)

    def test_color_only_on_a_terminal_that_supports_it(self):
        log = self.trace(holding(MIB, 99 * GIB))
        coloured = self.on_terminal("report", log)
        plain = self.vram("report", log).stdout
        self.assertIn("\x1b[1;31mFailure", coloured)
        self.assertEqual(re.sub(r"\x1b\[[\d;]*m|\r", "", coloured), plain)
        self.assertNotIn("\x1b", plain)
        self.assertNotIn("\x1b", self.on_terminal("report", log, NO_COLOR=1))
        self.assertNotIn("\x1b", self.on_terminal("report", log, TERM="dumb"))
        self.assertNotIn("\x1b", self.on_terminal("report", log, "--json"))

    def test_long_work_shows_progress_and_wipes_it(self):
        log = self.write("long.trace", "".join(f"a {n} 1\nf {n}\n#{'-' * 1000}\n" for n in range(1, 8000)))
        ours, theirs = pty.openpty()
        command = [VRAM, "export", log, "--to=jsonl"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=theirs, cwd=self.directory, env=environment()
        ) as tool:
            os.close(theirs)
            # Reading its output slowly makes the work long.
            while tool.stdout.read(65536):
                select.select([ours], [], [], 0.1)
        self.assertRegex(read_terminal(ours), r"^(\rReading \[[# ]{30}\] +\d+%\x1b\[K)+\r\x1b\[K$")


if __name__ == "__main__":
    main()
