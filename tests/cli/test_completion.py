"""The bash completion, run in bash."""

import re
import subprocess
from pathlib import Path

from harness import VRAM, ToolTest, main

DRIVER = 'source "$0"; COMP_WORDS=(vram "$@") COMP_CWORD=$#; _vram; printf "%s\\n" "${COMPREPLY[@]}"'


def complete(*words):
    """The candidates for the last word. With none, bash completes file names."""
    script = Path(VRAM).with_name("vram.bash")
    return subprocess.check_output(["bash", "-c", DRIVER, script, *words], text=True).split()


class Completion(ToolTest):
    def test_commands(self):
        self.assertEqual(sorted(complete("re")), ["replay", "report", "resolve"])
        self.assertEqual(complete("help", "fi"), ["fit"])

    def test_flags_are_those_of_the_help_text(self):
        for command in set(complete("")) - {"help", "--help", "--version"}:
            with self.subTest(command):
                listed = re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", self.vram(command, "--help").stdout)
                self.assertEqual(set(complete(command, "--")), set(listed))

    def test_choices_follow_a_blank_or_an_equals_sign(self):
        self.assertEqual(complete("run", "--growth", ""), ["on", "off"])
        self.assertEqual(complete("fit", "--json", "--growth", "=", "of"), ["off"])
        self.assertEqual(complete("fit", "--growth", "="), ["on", "off"])

    def test_operands_and_other_values_are_file_names(self):
        self.assertEqual(complete("report", "r"), [])
        self.assertEqual(complete("run", "--trace-file", "ba"), [])

    def test_program_and_its_arguments(self):
        self.assertIn("bash", complete("run", "--limit", "4G", "bas"))
        self.assertIn("bash", complete("run", "--", "bas"))
        self.assertEqual(complete("run", "--limit", "=", "4G", "app", "--li"), [])
        self.assertEqual(complete("run", "--limit", "=", "4G", "--li"), ["--limit"])


if __name__ == "__main__":
    main()
