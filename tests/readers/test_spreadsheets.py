"""RMM's CSV after a spreadsheet has saved it again."""

import csv
import io
import unittest

from reading import ReaderTest, read, sample

CLEAN = sample("rmm_6col_made.csv")
HEADER, *ROWS = csv.reader(io.StringIO(CLEAN))
TIME, SIZE = 1, 4


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def with_column(column, change, **dialect):
    return saved([HEADER] + [row[:column] + [change(row[column])] + row[column + 1:] for row in ROWS], **dialect)


def grouped(separator, ending=""):
    return lambda size: f"{int(size):,}".replace(",", separator) + ending


class Spreadsheets(ReaderTest):
    def test_layouts_and_locales(self):
        table = [HEADER, *ROWS]
        forms = {
            "semicolons": saved(table, delimiter=";"),
            "tabs": saved(table, delimiter="\t").encode("utf-16"),
            "quoted": saved(table, quoting=csv.QUOTE_ALL),
            "separator line": "sep=;\r\n" + saved(table, delimiter=";"),
            "title and empty rows": saved([["Memory, run 3", "", ""], [""] * 6, *table, [""] * 6]),
            "index column": saved([[i or "", *row] for i, row in enumerate(table)]),
            "more columns": saved([[*row, "", "see note"] for row in table]),
            "reordered": saved([row[::-1] for row in table]),
            "upper case": CLEAN.upper(),
            "padded": CLEAN.replace(",", " , "),
            "copied from a page": CLEAN.replace(",", " "),
            "markdown": "".join(f"| {' | '.join(row)} |\n" for row in table),
            "no header": saved(ROWS),
            "thousands": with_column(SIZE, grouped(",")),
            "german thousands": with_column(SIZE, grouped(".", ",00"), delimiter=";"),
            "french thousands": with_column(SIZE, grouped("\u202f"), delimiter=";"),
            "decimals": with_column(SIZE, lambda size: size + ".0"),
            "exact exponent": with_column(SIZE, lambda size: f"{int(size):.12E}"),
            "decimal comma": with_column(TIME, lambda time: time.replace(".", ","), delimiter=";"),
        }
        for form, text in forms.items():
            with self.subTest(form):
                reading = read(text)
                self.assert_no_warning(reading)
                self.assertEqual(reading.get_content(), read(CLEAN).get_content())

    def test_times_that_lost_a_part(self):
        forms = {
            "minutes and seconds": (lambda time: time[3:], 5366),
            "twelve hours": (lambda time: "11:59:59 PM" if time > "1" else "12:00:00 AM", 1000000),
            "with a date": (lambda time: "1899-12-30 " + time, 5366),
            "fraction of a day": (lambda time: "0.75" if time > "1" else "0.25", 12 * 3600 * 10**6),
            "gone": (lambda time: "########", None),
        }
        for form, (change, last_us) in forms.items():
            with self.subTest(form):
                reading = read(with_column(TIME, change))
                self.assertEqual(reading.get_content(without=["time"]), read(CLEAN).get_content(without=["time"]))
                self.assertEqual(reading.events[-1].get("time"), last_us)

    def test_rounded_size_is_rejected(self):
        self.assert_rejected(read(CLEAN.replace("4294967552", "4.29497E+09")), "line 2 ", "4.29497E+09", "spreadsheet")

    def test_size_whose_zeros_may_be_decimals_is_rejected(self):
        self.assert_rejected(read(CLEAN.replace(",640,", ",640.000,")), "line 7 ", "640.000", "thousands or decimals")

    def test_sorted_rows_are_noticed(self):
        reading = read(saved([HEADER, *ROWS[1::-1]]))
        self.assertIn("line 3 is earlier than the row before it", reading.notes)
        self.assertEqual(reading.processes[0]["malformed"], 1)  # so that no check passes
        self.assert_no_warning(read(saved([HEADER, ROWS[2], ROWS[1]])))  # threads may log slightly out of order

    def test_missing_column_is_named(self):
        self.assert_rejected(read(saved(row[:SIZE] + row[SIZE + 1:] for row in [HEADER, *ROWS])), "no Size column")

    def test_fractional_size_is_malformed(self):
        reading = read(CLEAN.replace(",640,", ",6.4,"))
        self.assertIn("line 7 has no usable size", reading.notes)


if __name__ == "__main__":
    unittest.main()
