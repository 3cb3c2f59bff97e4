"""report --html, read as a file: what it says without its script. test_browser.py drives it."""

import json
import re
from html.parser import HTMLParser

from harness import GIB, HOSTILE, KIB, MIB, Program, ToolTest, holding, main, with_a_gap, words
from made_logs import MadeLog, behind_a_wrapper, many_stacks, with_a_leaking_library

MARKUP = [b"</script><script>alert(1)</script>", b'"><img src=x onerror=alert(1)>', b"'{{script}}<!--&lt;%s"]


def make_hostile_program():
    program = Program()
    for text in HOSTILE + MARKUP:
        program.mark(text)
        program.allocate(MIB, file=text, tag=text)
    program.allocate(100 * GIB, file=MARKUP[0], tag=MARKUP[1])
    return program


def make_spiky_trace(blocks):
    """Small blocks, and in their midst one of 1 GiB that lives for one event."""
    sizes = [GIB if block == blocks // 3 else KIB + block % 4999 for block in range(blocks)]
    return "".join(f"a {block} {size}\nf {block}\n" for block, size in enumerate(sizes, 1))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source = source
        self.elements = []
        self.text = ""
        self.timelines = []
        self.feed(source)
        self.text = words(self.text)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.cdata_elem is None:
            self.text += f" {data} "
        elif self.elements[-1][1].get("type") == "application/json":
            self.timelines.append(json.loads(data))

    def find_by_class(self, kind):
        return [attributes for _, attributes in self.elements if kind in attributes.get("class", "").split()]


class HtmlReport(ToolTest):
    def page(self, *arguments):
        return Page(self.source(*arguments))

    def source(self, *arguments):
        self.vram("report", *arguments, "--html", "page.html")
        self.assertLess((self.directory / "page.html").stat().st_size, 5_000_000)
        return (self.directory / "page.html").read_text(encoding="utf-8")

    def test_diagnosis_comes_first(self):
        clean, growing, killed = Program(), Program(), holding(MIB)
        clean.free(clean.allocate(MIB))
        for _ in range(10):
            growing.mark()
            growing.allocate(800 * KIB, line=7)
        killed.call("abort")
        for program, verdict in [
            (clean, "Nothing ran out, and nothing leaked"),
            (holding(MIB), "1 MiB was never freed"),
            (growing, "Memory grows steadily, from app.c:7"),
            (killed, "The run did not end cleanly"),
            (holding(17 * GIB), "Out of memory on gpu:0"),
        ]:
            self.assertIn(f"Dark theme {verdict}", self.page(self.trace(program)).text)

    def render_made_log(self, log, *flags):
        return self.page(self.made(log), *flags)

    def test_growth_needs_no_marks(self):
        program = Program()
        for _ in range(200):
            program.free(program.allocate(8 * MIB, line=3))
            program.allocate(100 * KIB, line=7)
        self.assertRegex(self.page(self.trace(program)).text, "Dark theme Memory grows steadily, from app.c:7")

    def test_log_with_a_gap_is_not_reported_as_good(self):
        page = self.page(self.trace(with_a_gap(), VRAM_TRACE=None))
        self.assertRegex(page.text, "do not show the whole of one run .* has a gap at line.* at least 1 MiB")
        self.assertNotIn("x the peak", page.text)
        self.assertEqual(page.find_by_class("good"), [])

    def test_rank_with_only_part_of_its_run_is_not_ok(self):
        for level in 0, 2:
            program = Program()
            program.call("level", level)
            program.allocate(MIB)
            program.call("level", 2 - level)
            program.allocate(MIB)
            self.trace(program, f"logs/{level}", VRAM_TRACE=None)
        self.assertEqual(self.page("logs").find_by_class("good"), [])

    def test_rank_that_grows_is_not_ok(self):
        program = Program()
        for _ in range(10):
            program.mark()
            program.allocate(MIB)
        self.assertEqual(self.page(self.trace(program, "a.log"), self.trace(program, "b.log")).find_by_class("good"), [])

    def test_failure_that_was_expected_is_mentioned(self):
        program = Program()
        program.free(program.allocate(MIB))
        program.allocate(99 * GIB, quiet=True)
        self.assertIn("Nothing ran out unexpectedly, and", self.page(self.trace(program)).text)

    def test_wrappers_callers_are_under_it(self):
        page = self.render_made_log(behind_a_wrapper())
        self.assertRegex(page.text, r"util.c:7 .*6 MiB from [a-z_ ]*mesh.c:20 3 MiB from [a-z_ ]*solver.c:30")

    def test_memory_outside_the_pool_is_charted_and_can_be_the_headline(self):
        page = self.render_made_log(with_a_leaking_library())
        self.assertRegex(page.text, "Dark theme The GPU is filling up .* grew from 29.8 GiB to 37.6 GiB")
        self.assertRegex(page.text, "Outside the pool .* up to 8.30 GiB in this process")
        self.assertEqual(len(page.find_by_class("strip")), 1)
        self.assertEqual(self.page(self.trace(holding(MIB))).find_by_class("strip"), [])

    def test_what_graphs_keep_is_shown_and_is_no_leak(self):
        log = MadeLog()
        log.free(log.allocate(9 * MIB))
        log.free(log.allocate(3 * MIB, keys="; Kind = graph"))
        log.allocate(MIB, keys="; Kind = graph")
        self.assertRegex(self.render_made_log(log).text, "nothing leaked .* 1 MiB that graphs keep Graphs 3 MiB at most")

    def test_flame_graph_keeps_its_total_when_it_leaves_stacks_out(self):
        flame = self.render_made_log(many_stacks(20100)).timelines[1]
        self.assertIn("(100 smaller stacks)", flame["frames"])
        self.assertEqual({sum(stack[1] for stack in snapshot["stacks"]) for snapshot in flame["snapshots"]}, {20100 * 4096})

    def test_dump_shows_no_leak(self):
        program = holding(MIB)
        program.call("dump", "dump.log")
        self.trace(program)
        self.assertNotIn("never freed", self.page("dump.log").text.lower())

    def test_map_shows_the_free_blocks_that_a_request_did_not_fit(self):
        program = holding(*[16 * MIB] * 4)
        program.free(1, 3)
        program.allocate(24 * MIB)
        page = self.page(self.trace(program, VRAM_LIMIT="64M", VRAM_GROWTH="off"))
        self.assertIn("The pool at the failure 32 MiB of 64 MiB unused, in 1 region", page.text)
        at_failure = page.source.split("The pool at the ")[1]
        self.assertEqual(
            re.findall(r'flex:(\d+)" title="16 MiB: ([^"]*)', at_failure),
            [(str(16 * MIB), name) for name in ("free", "app.c:2", "free", "app.c:4")],
        )
        self.assertIn('class="failed"><i style="--part:37.5%"', at_failure)

    def test_chunks_of_virtual_memory_are_one_region(self):
        page = self.page(self.trace(holding(64 * MIB, 64 * MIB), VRAM_VIRTUAL="on"))
        self.assertIn("0 B of 128 MiB unused, in 1 region", page.text)

    def test_accepted_leaks_stay_out_of_the_headline(self):
        log = self.trace(holding(GIB, MIB))
        text = self.page(log, "--allow-leak", "app.c:1").text
        self.assertRegex(text, "Dark theme 1 MiB was never freed .* besides 1 GiB that is allowed")
        self.assertIn(
            "Dark theme Nothing ran out, and nothing else leaked", self.page(log, "--allow-leak", "app.c:*").text
        )

    def test_pinned_and_managed_memory_have_panels(self):
        program = Program()
        for name in "gpu:0", "pinned:0", "managed:0":
            program.call("device", name)
            program.allocate(2 * MIB)
        page = self.page(self.trace(program))
        self.assertEqual(sorted(re.findall(r"<h2>(\S+)", page.source)), ["gpu:0", "managed:0", "pinned:0"])

    def test_users_text_stays_text(self):
        page = self.page(self.trace(make_hostile_program(), "<img src=x>.log"))
        tags = [tag for tag, _ in page.elements]
        self.assertEqual((tags.count("script"), tags.count("img")), (2, 0))
        self.assertEqual(
            [name for _, attributes in page.elements for name in attributes if name in ("src", "onerror")], []
        )
        for text in MARKUP:
            self.assertIn(text.decode(), page.text)
            self.assertIn(text.decode(), [owner["title"] for owner in page.timelines[0]["owners"]])
        self.assertNotRegex(page.source, "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")

    def test_thinning_keeps_a_brief_peak(self):
        self.write("logs/long", make_spiky_trace(30000))
        for copy in range(20):
            self.write(f"logs/{copy}", make_spiky_trace(500))
        page = self.page("logs")
        self.assertEqual(len(page.find_by_class("sparkline")), 21)
        self.assertEqual([max(sample[2] for sample in timeline["samples"]) for timeline in page.timelines], [GIB] * 16)
        heights = {min(map(int, re.findall(r"V(\d+)", path["d"]))) for path in page.find_by_class("live")}
        self.assertLess(max(heights), 400)  # of 4000, from the top

    def test_any_number_of_long_names_stays_small(self):
        program = Program()
        for line in range(1000):
            program.allocate(MIB + line, line, file="&" * 500, tag=f"{line}{'<' * 500}")
        for rank in range(2):
            self.trace(program, f"logs/{rank}", RANK=rank)
        source = self.source("logs")
        self.assertRegex(source, r"Left out to keep the page small: [\d,]+ smaller owners")
        self.assertEqual(source.count('class="panel"'), 2)

    def test_log_with_only_sizes_states_what_it_cannot_show(self):
        page = self.page(self.write("t", "a 1 4096\nf 1\nf 7\n"))
        self.assertRegex(page.text, "Memory over the log's events .*blocks of 4,096 bytes .*no sites, times")
        self.assertEqual(page.find_by_class("map") + page.find_by_class("reserved"), [])
        self.assertIn("Peak unknown", self.page(self.write("t", "f 7\n")).text)

    def test_tag_filter_draws_no_false_free_blocks(self):
        program = holding(MIB)
        program.allocate(MIB, tag="mine")
        page = self.page(self.trace(program), "--tag", "mine")
        self.assertIn("only blocks tagged mine", page.text)
        self.assertEqual(page.find_by_class("map") + page.find_by_class("reserved"), [])

    def test_page_is_whole_or_absent_and_never_an_input(self):
        log = self.trace(holding(MIB))
        self.assertIn("would overwrite the input", self.get_error("report", log, "--html", log))
        self.assertIn("would overwrite", self.get_error("report", ".", "--html", log))
        self.get_error("report", "missing.log", "--html", "page.html")
        self.get_error("report", log, "--html", "-", "--json")
        self.assertEqual([path.name for path in self.directory.iterdir()], [log])
        self.assertRegex(self.vram("report", log, "--html", "-").stdout, r"(?s)\A<!DOCTYPE html>.*</html>\n\Z")
        self.assertEqual(self.device(log, "--html", "page.html"), self.device(log))


if __name__ == "__main__":
    main()
