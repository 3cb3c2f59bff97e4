"""Text as terminals, editors and web pages leave it: the clean file's events, or a message with the line and cause."""

import gzip
import html
import itertools
import json
import re
import unittest

from reading import LINE_LOGS, TEXT_SAMPLES, ReaderTest, change_run_id, map_lines, read, sample, with_banner

PROGRAM_OUTPUT = ["Epoch 3: loss = 0.25; lr = 1e-3", "Allocating matrices for forward propagation.", "12", "",
                  "free at last", "Failed to converge, free = 3", "[warn] a disk is 90% full",
                  "using libvram 0.1; threads = 4", "solved for f 1"]


def add_program_output(text):
    """Not inside a call stack, which CNTK writes in one piece."""
    output = itertools.cycle(PROGRAM_OUTPUT)
    return map_lines(lambda line: line if re.match(r" |\[0x", line) else f"{next(output)}\n{line}")(text)


def prefix_events(prefix):
    return map_lines(lambda line: line if re.match(r"[ #[]|$", line) else prefix + line)


def wrap_in_json(line):
    record = {"log": line + "\n", "stream": "stderr", "time": "2026-03-01T09:30:00.1Z"}
    return json.dumps(record).replace("<", "\\u003c")


FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "crlf twice": lambda text: text.replace("\n", "\r\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "cr and lf": lambda text: text.replace("\n", "\r", text.count("\n") // 2),
    "no final line end": lambda text: text[:-1],
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "gzip members": lambda text: gzip.compress(text.encode()[:101]) + gzip.compress(text.encode()[101:]),
    "leading zeros": lambda text: "\0" * 5000 + text,
    "coloured": map_lines(lambda line: f"\x1b[01;31m\x1b[K{line[:9]}\x1b[m\x1b[32m{line[9:]}\x1b[0m"),
    "window title": map_lines(lambda line: f"\x1b]0;job\a{line}"),
    "progress bar before a return": map_lines(lambda line: f" 45%|####   | 9/20\r{line}"),
    "progress bar after a return": prefix_events("\r 45%|####   | 9/20 [00:01<00:02]"),
    "program output": add_program_output,
    "program output in mid-line": prefix_events("Solving step 7... "),
    "program output with no space": prefix_events("working..."),
    "indented": map_lines(lambda line: f"    {line}  "),
    "quoted": map_lines(lambda line: f"> {line}"),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "html": lambda text: "<pre><code>" + html.escape(text)[:-1] + "</code></pre>\n",
    "html paragraphs": map_lines(lambda line: f"<p>{html.escape(line).replace(' ', '&nbsp;')}<br></p>"),
    "code fence": lambda text: f"It fails like this:\n```\n{text}```\nAny idea?",
    "docker json": map_lines(wrap_in_json),
    "json array": map_lines(lambda line: f"  {wrap_in_json(line)},"),
}


def wrap_at(width):
    return map_lines(lambda line: "\n".join(re.findall(f".{{1,{width}}}", line)))


class OrdinaryFiles(ReaderTest):
    def test_every_form_of_every_format_gives_the_clean_events(self):
        for name, (form, change) in itertools.product(TEXT_SAMPLES, FORMS.items()):
            with self.subTest(name=name, form=form):
                self.assert_matches_clean(change(sample(name)), sample(name))

    def test_utf16_appended_to_utf8_is_read(self):
        for name in TEXT_SAMPLES[:7]:
            with self.subTest(name):
                text = with_banner(name).replace("\xe9", "e")
                self.assert_matches_clean(text.encode() + change_run_id(text).encode("utf-16"), text, process_count=2)

    def test_surrogate_pair_may_straddle_two_chunks(self):
        for padding in range(32760, 32770):
            reading = read(("#" * padding + "\U0001f600\na 1 5\n").encode("utf-16"))
            self.assert_no_warning(reading)
            self.assertEqual(reading.get_stats()[3], 5)

    def test_records_joined_by_spaces_are_split(self):
        for name in ("v1_level1.log", "v1_level2.log"):
            with self.subTest(name):
                self.assert_matches_clean(sample(name).replace("\n", " "), sample(name))

    def test_powershell_quotation_of_the_first_line_is_ignored(self):
        first, rest = sample("cntk_windows.log").split("\n", 1)
        error = ("At line:1 char:1\n+ .\\cntk.exe 2> log\n    + CategoryInfo          : NotSpecified: (Freed buffer<ch"
                 "...MB of 4096 MB:String) [], RemoteException\n")
        self.assert_matches_clean(f"cntk.exe : {first}\n{error}{rest}".encode("utf-16"), sample("cntk_windows.log"))

    def test_consecutive_runs_are_separate_processes(self):
        for name in TEXT_SAMPLES[:7]:
            with self.subTest(name):
                text = with_banner(name)
                self.assert_matches_clean(text + change_run_id(text), text, process_count=2)

    def test_stray_plain_event_does_not_decide_the_format(self):
        for name in TEXT_SAMPLES[:7]:
            with self.subTest(name):
                self.assert_matches_clean("f 1\na 1 5\n" + sample(name), sample(name))


class AmbiguousFiles(ReaderTest):
    def test_wrapped_or_split_lines_never_pass_as_clean(self):
        for name, width in itertools.product(LINE_LOGS, range(20, 240, 11)):
            with self.subTest(name=name, width=width):
                reading = read(wrap_at(width)(sample(name)))
                if not reading.error and not reading.malformed_count:
                    self.assertEqual(reading.get_stats(), read(sample(name)).get_stats())

    def test_wrapped_line_is_named(self):
        self.assertRegex(read(wrap_at(79)(sample("cntk_windows.log"))).notes, 'line 1 is malformed: "Freed buffer')

    def test_utf8_appended_to_utf16_is_rejected(self):
        text = sample("cntk_windows.log")
        self.assert_rejected(read(text.encode("utf-16") + text.encode()), "UTF-16", "another encoding")

    def test_invalid_utf16_is_rejected(self):
        self.assert_rejected(read("a 1 5\n".encode("utf-16") + b"\x00\xdcf\x00"), "byte 14 is not valid UTF-16")

    def test_runs_with_no_separator_show_as_a_missing_free(self):
        self.assertIn("line 79 allocates a block that is still live", read(sample("cntk_linux_made.log") * 2).notes)

    def test_two_rmm_headers_at_once_are_rejected(self):
        text = sample("rmm_6col_made.csv")
        self.assert_rejected(read(text.split()[0] + "\n" + text), "lines 1 and 2 are headers with no row between them")

    def test_two_formats_in_one_file_are_rejected(self):
        cntk, rmm, plain = (sample(name) for name in ("cntk_windows.log", "rmm_6col_made.csv", "plain.trace"))
        padding = "#\n" * 40000
        for text, line in ((cntk + rmm, 16), (rmm + cntk, 1), (rmm + padding + cntk, 40015),
                           (plain + padding + rmm, 40011), (plain + padding + cntk, 40011)):
            with self.subTest(line):
                self.assert_rejected(read(text), f"line {line} is from ", "file of its own")

    def test_run_after_an_unfinished_run_gets_a_warning(self):
        text = sample("v1_level1.log")
        reading = read(text[:text.index("libvram end")] + change_run_id(text))
        self.assertEqual([process["complete"] for process in reading.processes], [0, 1])
        self.assertIn("starts a run before the run of line 1 has ended", reading.notes)

    def test_types_removed_by_a_web_page_are_reported(self):
        self.assertIn("line 2 has lost its <type>", read(re.sub("<.*?>", "", sample("cntk_windows.log"))).notes)

    def test_malformed_lines_are_counted_and_quoted(self):
        cases = [("v1_level1.log", "Rows = 650, Cols", "Rows = 6#0, Cols"), ("v1_level1.log", "Freed buffer", "Fr#ed"),
                 ("v1_level1.log", "Cols = 8124\n", "Cols = 8124Epoch 3\n"),
                 ("v1_level2.log", "Allocated DeviceData = 0", "Allocated DeviceData = #"),
                 ("v1_level2.log", "; Live =", "; LiEpoch 3: 0.5\nve ="),
                 ("v1_level2.log", "libvram reserve; Dev", "libvram reserve; D#v"),
                 ("cntk_windows.log", "Allocated DeviceData = 00000007020", "Allocated DeviceData = 0000#"),
                 ("cntk_windows.log", "Allocating Matrix<double> (Rows", "Allo#ows"),
                 ("cntk_windows.log", "4096 MB\n", "4096 MB [repeated 3x across cluster]\n"),
                 ("rmm_6col_made.csv", ",1000,", ",1#00,"), ("rmm_6col_made.csv", ",free,", ",f#ee,"),
                 ("rmm_6col_made.csv", ",73400320,0x55d1c8a3e2f0", ",7340"),
                 ("rmm_6col_made.csv", ",73400320,", ",73,400,320,"), ("rmm_6col_made.csv", ",8,0x2\n", ",8,0x2 "),
                 ("plain.trace", "a 2 1000", "a 2 10#0"), ("plain.trace", "a 1 42", "a 1 4#"),
                 ("plain.trace", "f 2\n", "f 2 ")]
        for name, valid, invalid in cases:
            with self.subTest(name=name, invalid=invalid):
                text = sample(name)
                reading = read(text.replace(valid, invalid, 1))
                line = text[:text.index(valid)].count("\n") + 1
                self.assertGreater(reading.malformed_count, 0)
                self.assertRegex(reading.notes, f'line {line} .*: ".*"')
                self.assertEqual(reading.get_stats()[5], read(text).get_stats()[5])

    def test_excerpt_is_escaped_and_bounded(self):
        reading = read(b"a 1 5\na 2 \xff\xc2\x9b" + b"x" * 500 + b"\n")
        self.assertIn(r'"a 2 \xFF\xC2\x9Bxxx', reading.notes)
        self.assertLess(len(reading.notes), 400)

    def test_truncated_start_is_read_from_the_first_whole_event(self):
        text = sample("v1_level1.log")
        reading = read(text[text.index("Cols = 8124) buffer"):])
        self.assertIn("starts in the middle of an event", reading.notes)
        self.assertEqual((reading.malformed_count, reading.get_stats()[:3]), (0, (3, 3, 1)))
        self.assertEqual([reading.processes[0][key] for key in ("format", "mid_run", "complete")], ["vram", 1, 1])


if __name__ == "__main__":
    unittest.main()
