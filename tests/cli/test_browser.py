"""The HTML report in headless Chromium."""

import sys

from browser import CHROMIUM, Browser
from harness import GIB, MIB, Program, ToolTest, holding, main
from made_logs import MadeLog, behind_a_wrapper, many_stacks
from test_page import MARKUP, make_hostile_program, make_spiky_trace

HOLDERS = ".entries li > b"
OWNERS = ".owners tbody b"


def make_three_phase_program():
    """A base under first one block and then another. At level 1 the axis is events, so places on it are known."""
    program = Program()
    program.matrix(1024, 1024)
    program.free(program.matrix(2048, 1024))
    program.free(program.matrix(3072, 1024))
    return program


class InBrowser(ToolTest):
    @classmethod
    def setUpClass(cls):
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def open(self, log, **options):
        self.vram("report", log, "--html", "page.html")
        self.browser.open(self.directory / "page.html", **options)
        return self.browser

    def tearDown(self):
        self.assertEqual(self.browser.complaints(), [])
        self.assertEqual(self.browser.requests(), [(self.directory / "page.html").resolve().as_uri()])

    def view(self):
        """The part of the run that is shown, in hundredths."""
        [[start, width]] = self.browser.each(".picture", "[it.viewBox.baseVal.x, it.viewBox.baseVal.width]")
        return round(start / 1e4), round((start + width) / 1e4)

    def test_click_lists_who_held_memory_then(self):
        page = self.open(self.trace(make_three_phase_program(), VRAM_TRACE=1))
        self.assertEqual(page.texts(HOLDERS), ["3072 x 1024 float", "1024 x 1024 float"])
        page.click(".plot", 0.3)
        self.assertEqual(page.texts(HOLDERS), ["2048 x 1024 float", "1024 x 1024 float"])
        self.assertEqual(page.texts(".snapshot"), ["12 MiB liveat event 2"])
        page.click(".entries button:last-child")
        self.assertEqual(page.texts(".entries li > span"), ["4 MiB100%"])
        page.mouse("mouseMoved", page.point(".plot", 0.7))
        self.assertIn("3072 x 1024 float: 12 MiB", page.texts(".tip")[0])

    def test_zooming_by_drag_buttons_wheel_and_minimap(self):
        page = self.open(self.trace(make_three_phase_program(), VRAM_TRACE=1))
        page.drag(".plot", 0.75, 0.25)
        self.assertEqual(self.view(), (25, 75))
        self.assertEqual(page.texts(".tick"), ["3", "4"])
        peak, plot = page.point(".marker.peak"), page.point(".plot", 0.7)
        self.assertAlmostEqual(peak["x"], plot["x"], delta=1.5)
        page.click(".plot", 0.5)
        self.assertEqual(page.texts(HOLDERS), ["1024 x 1024 float"])
        page.click(".minimap", 0.9)
        self.assertEqual(self.view(), (50, 100))
        page.click("[data-zoom=all]")
        self.assertEqual(self.view(), (0, 100))
        page.click("[data-zoom=in]")
        self.assertEqual(self.view(), (20, 70))
        page.mouse("mouseWheel", page.point(".plot"), deltaX=0, deltaY=-100, modifiers=2)
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        self.assertEqual(self.view(), (30, 60))

    def test_keyboard_is_enough(self):
        page = self.open(self.trace(make_three_phase_program(), VRAM_TRACE=1))
        page.press(*["Tab"] * 5, "Home", "ArrowRight")
        self.assertEqual(page.texts(".snapshot"), ["12 MiB liveat event 2"])
        page.press("+", "+")
        self.assertEqual(self.view(), (15, 40))
        page.press("End")
        self.assertEqual(self.view()[1], 92)
        page.press("0", "Tab", "Enter")
        self.assertEqual((self.view(), page.texts(".snapshot")), ((0, 100), ["16 MiB liveat event 4"]))

    def test_peak_of_one_event_in_a_long_run_can_be_clicked(self):
        page = self.open(self.write("t", make_spiky_trace(200000)))
        page.click(".plot", 0.1)
        self.assertNotIn("GiB", page.texts(".snapshot")[0])
        page.click(".plot", 1 / 3 / 1.02)
        self.assertEqual(page.texts(".snapshot b"), ["1 GiB live"])

    def test_tables_sort_by_value_and_filter(self):
        page = self.open(self.trace(holding(900, 2 * GIB, *[3 * MIB] * 7, 10 * MIB)))
        page.click(".owners th:nth-child(2)")
        self.assertEqual(page.texts(OWNERS)[:2], ["app.c:2", "app.c:10"])
        page.click(".owners th:nth-child(2)")
        self.assertEqual(page.texts(OWNERS)[0], "app.c:1")
        page.click(".owners th")
        self.assertEqual(page.texts(OWNERS), [f"app.c:{line}" for line in range(1, 11)])
        page.click(".card:has(table.owners) input")
        page.type("MIB c:1")
        self.assertEqual((page.texts(OWNERS), page.texts("output")[0]), (["app.c:10"], "1 of 10"))

    def test_users_text_stays_text(self):
        page = self.open(self.trace(make_hostile_program()))
        page.mouse("mouseMoved", page.point(".plot", 0.95))
        for text in MARKUP:
            self.assertIn(text.decode(), page.texts(HOLDERS))
            self.assertIn(text.decode(), page.texts(OWNERS))
        self.assertEqual(page.evaluate("[document.scripts.length, document.images.length]"), [2, 0])

    def boxes(self):
        """The flame graph's frames below the root, and the hundredths of its width that each takes."""
        width = "Math.round(100 * it.offsetWidth / it.parentNode.offsetWidth)"
        return self.browser.each(".boxes div:not(:first-child)", f"`${{it.firstChild?.data}} ${{{width}}}`")

    def test_flame_graph_zooms_and_shows_what_was_left(self):
        page = self.open(self.made(behind_a_wrapper()))
        whole = ["main 60", "load_mesh 60", "gpu_alloc 60", "main 40", "solve 30", "gpu_alloc 30"]
        self.assertEqual(self.boxes(), [*whole, "solve 10", "halo 10", "gpu_alloc 10"])
        page.click(".boxes div:nth-child(5)")
        self.assertEqual(self.boxes()[:4], ["main 100", "solve 75", "gpu_alloc 75", "solve 25"])
        page.press("ArrowDown", "ArrowRight", "Enter")
        self.assertEqual(self.boxes(), ["main 100", "solve 100", "halo 100", "gpu_alloc 100"])
        page.press("Escape")
        self.assertEqual(self.boxes()[:6], whole)
        page.click(".flame .buttons button:last-child")
        self.assertEqual(self.boxes(), ["main 100", "solve 100", "halo 100", "gpu_alloc 100"])
        self.assertEqual(page.texts(".pointed"), ["1 MiB 100%, 1 block(all)"])

    def test_search_counts_each_byte_once(self):
        page = self.open(self.made(behind_a_wrapper()))
        page.click(".flame input")
        page.type("M")
        self.assertEqual(page.texts(".flame output"), ["2 found: 10 MiB, 100%"])
        page.type("esh.c")
        self.assertEqual(page.texts(".flame output"), ["2 found: 7 MiB, 70%"])
        self.assertEqual(page.each(".found", "it.firstChild.data"), ["load_mesh", "halo"])

    def test_any_one_of_ten_thousand_stacks_can_be_reached(self):
        page = self.open(self.made(many_stacks(10000)))
        self.assertLess(len(self.boxes()), 100)
        page.click(".crowd")
        page.click(".crowd")
        self.assertRegex(self.boxes()[2], r"^cell\d+ \d$")
        page.click(".flame input")
        page.type("cell9876 ")
        page.press("Enter")
        self.assertEqual(self.boxes(), ["main 100", "part6 100", "cell9876 100", "grab 100"])

    def test_frames_stay_text(self):
        log = MadeLog()
        for text in MARKUP:
            log.allocate(MIB, f"{text.decode()} a.c:1", "grab u.c:7")
        page = self.open(self.made(log))
        self.assertLessEqual({text.decode() for text in MARKUP}, set(page.each(".boxes div", "it.firstChild.data")))
        self.assertEqual(page.evaluate("[document.scripts.length, document.images.length]"), [3, 0])

    def ranks(self):
        for rank in range(3):
            self.trace(
                holding(GIB, (3 if rank == 1 else 1) * GIB + rank * MIB), f"logs/{rank}", RANK=rank, VRAM_LIMIT="3G"
            )
        return "logs"

    def test_job_opens_on_the_rank_that_failed_and_a_row_shows_another(self):
        page = self.open(self.ranks())
        self.assertEqual(page.texts("h1"), ["Out of memory on rank 1 gpu:0"])
        self.assertEqual(page.each("h2", "it.firstChild.data"), ["rank 1 gpu:0 "])
        page.click(".overview tbody tr:first-child")
        self.assertEqual(page.each("h2", "it.firstChild.data"), ["rank 0 gpu:0 "])
        self.assertEqual(page.texts(".snapshot b"), ["2 GiB live"])

    def test_page_reads_without_its_script(self):
        page = self.open(self.ranks(), script=False)
        self.assertEqual(len(page.texts(".map")), 4)
        self.assertEqual(
            page.each(".picture", "it.querySelector('.live').getBoundingClientRect().height > 50"), [True] * 3
        )
        self.assertEqual(page.texts("button, input"), [])

    def test_theme_follows_the_system_until_it_is_switched(self):
        def is_dark():
            return self.browser.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

        for theme in "light", "dark":
            page = self.open(self.trace(holding(MIB)), theme=theme)
            self.assertEqual(is_dark(), theme == "dark")
            page.click("#theme")
            self.assertEqual(is_dark(), theme != "dark")

    def test_narrow_window_needs_no_sideways_scrolling(self):
        program = make_hostile_program()
        program.allocate(GIB, file="deep/" * 100 + "file.c", tag="x" * 500)
        for log in self.trace(program), self.ranks():
            page = self.open(log, width=360)
            self.assertEqual(page.evaluate("document.documentElement.scrollWidth"), 360)


if __name__ == "__main__":
    if not CHROMIUM:
        print("skipped: chromium is not installed")
        sys.exit(77)
    main()
