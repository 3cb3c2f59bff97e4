"""Line prefixes and the Process key separate processes. Where they cannot, the error names the line."""

import itertools
import json
import os
import random
import re
import subprocess
import unittest

from reading import LINE_LOGS, TEXT_SAMPLES, ReaderTest, change_run_id, map_lines, read, sample, with_banner

RANK_LABELS = {
    "mpirun": "[1,{}]<stderr>:",
    "mpirun 5": "[prterun-node7-99@1,{}]<stderr>: ",
    "mpirun with time": "Sun Mar  1 09:30:00 2026[1,{}]<stdout>:",
    "srun": " {}: ",
    "srun with time": "2026-03-01 09:30:00 {}: ",
    "mpiexec": "[{}] ",
    "torchrun": "[default{}]:",
    "horovodrun": "[{}]<stdout>:",
    "mpirun on a page that removed <stderr>": "[1,{}]:",
    "srun with time, indented": "    2026-03-01 09:30:00 {}: ",
}

# Each gives the prefix of line number `i` of process `p`.
NAME_LABELS = {
    "compose": lambda p, i: f"worker-{p}  | ",
    "compose, batch": lambda p, i: f"batch-{p}  | ",
    "compose, named like other words": lambda p, i: ("info  | ", "step  | ", "mar   | ")[p],
    "compose, coloured and timed": lambda p, i: f"\x1b[3{p}mworker-{p}  | \x1b[0m2026-03-01T09:30:{i % 60:02}.{i:09}Z ",
    "kubectl": lambda p, i: f"[pod/train-7d4b9-x{p}k/main] ",
    "stern": lambda p, i: f"train-{p} main{p} ",
    "journald": lambda p, i: f"Mar 01 09:30:{i // 9:02} node7 solver[471{p}]: ",
    "journald, monotonic": lambda p, i: f"[  {i // 7}.{i:06}] node{p} solver[7]: ",
    "ray": lambda p, i: f"\x1b[36m(Trainer pid=471{p}{', ip=10.0.0.2' * p})\x1b[0m ",
    "pdsh": lambda p, i: f"gpu{p}: ",
    "pdsh, by address": lambda p, i: f"10.0.0.{p}: ",
    "parallel --tag": lambda p, i: f"case_{p}\t",
    "foreman": lambda p, i: f"09:30:{i // 9:02} sim.{p} | ",
    "gh run view --log": lambda p, i: f"test-{p}\tRun\t2026-03-01T09:30:{i // 9:02}.0000000Z ",
    "a rank after a name": lambda p, i: f"job | {p}: ",
    "a time in brackets": lambda p, i: f"[09:30:{i // 9:02}]: w{p} | ",
    "seconds since the epoch": lambda p, i: f"[{1772357400 + i}] w{p}: ",
}

TIMESTAMPS = {
    "iso": lambda i: f"2026-03-01T09:30:00.{i:07}Z ",
    "containerd": lambda i: f"2026-03-01T09:30:00.{i:09}+01:00 stderr F ",
    "python logging": lambda i: f"[2026-03-01 09:30:00,{i:03}] ",
    "ts": lambda i: f"{('Feb 28', 'Mar  1')[i > 5]} 09:30:{i // 9:02} ",
    "glog": lambda i: f"{('I0228', 'W0301')[i > 5]} 09:30:00.{i:06} 12 run.py:9] ",
    "cntk": lambda i: f"09/22/2016 21:57:{i // 9:02}: ",
    "uptime": lambda i: f"[   12.{i:06}] ",
    "elapsed": lambda i: f"app +{i // 3 * 5:03}ms ",
    "in a word": lambda i: f"app time=2026-03-01T09:30:{i // 5:02}Z ",
    "twelve hours": lambda i: f"app {('Sat Feb 28', 'Sun Mar  1')[i > 5]} 1{i % 2}:59:59 {('PM', 'AM')[i > 5]}: ",
    "cat -n": lambda i: f"{i:6}\t",
}

VARYING_TEXT = {
    "step": lambda i: f"[step {i // 4}] ",
    "id for each line": lambda i: f"req-{i * 7919 % 1000:x}z: ",
    "thread": lambda i: f"I0301 09:30:00.{i:06} {12 + i // 4 % 2} run.py:9] ",
    "level": lambda i: f"[{('INFO', 'WARN')[i // 2 % 2]}] ",
}


def interleave(streams, seed):
    """Pairs of a stream's index and its next item. Each stream keeps its own order."""
    indexes = [index for index, stream in enumerate(streams) for _ in stream]
    random.Random(seed).shuffle(indexes)
    iterators = [iter(stream) for stream in streams]
    return [(index, next(iterators[index])) for index in indexes]


def make_runs(text, count):
    return [change_run_id(text, index) for index in range(count)]


def merge(texts, get_prefix, seed=3):
    """With no seed, one text after another."""
    streams = [text.split("\n")[:-1] for text in texts]
    lines = interleave(streams, seed) if seed else [(p, line) for p, stream in enumerate(streams) for line in stream]
    return "".join(f"{get_prefix(p, i)}{line}\n" for i, (p, line) in enumerate(lines))


def label_two_ranks(label, text):
    return merge(make_runs(text, 2), lambda p, i: label.format(10 + p))


def remove_header(text):
    return text[text.index("Allocating"):]


def add_process_key(text):
    run_id = re.findall(r"Run = (\w+)", text)[0]
    return map_lines(lambda line: f"{line}; Process = {run_id}")(text)


class RankLabels(ReaderTest):
    def test_each_rank_is_a_process(self):
        for name, (launcher, label) in itertools.product(TEXT_SAMPLES, RANK_LABELS.items()):
            with self.subTest(name=name, launcher=launcher):
                text = sample(name)
                reading = self.assert_matches_clean("job starts\n" + label_two_ranks(label, text), text, 2)
                self.assertEqual({process["rank"] for process in reading.processes}, {10, 11})

    def test_label_holds_after_a_progress_bar(self):
        add_bar = map_lines(lambda line: line if re.match(r"[ #[]|$", line) else f"\r 45%|## |\r{line}")
        for name, (launcher, label) in itertools.product(TEXT_SAMPLES, RANK_LABELS.items()):
            with self.subTest(name=name, launcher=launcher):
                self.assert_matches_clean(label_two_ranks(label, add_bar(sample(name))), sample(name), 2)

    def test_ranks_may_follow_an_unlabelled_run(self):
        for name in TEXT_SAMPLES:
            with self.subTest(name):
                text = with_banner(name)
                self.assert_matches_clean(change_run_id(text, 7) + label_two_ranks(" {}: ", text), text, 3)

    def test_lines_that_mpirun_split_at_any_byte_are_reassembled(self):
        colour = map_lines(lambda line: f"\x1b[01;31m{line[:9]}\x1b[m{line[9:]}")
        for name, launcher, change in itertools.product(TEXT_SAMPLES, list(RANK_LABELS)[:3], (str, colour)):
            with self.subTest(name=name, launcher=launcher):
                chunks = [re.findall(r"[^\n]{0,6}\n|[^\n]{7}", change(run)) for run in make_runs(sample(name), 2)]
                pieces = (RANK_LABELS[launcher].format(rank) + chunk for rank, chunk in interleave(chunks, 2))
                self.assert_matches_clean("".join(pieces), sample(name), 2)

    def test_lines_that_open_mpi_5_spliced_mark_the_ranks_as_mixed(self):
        """It keeps the unfinished line of each chunk, and puts it before the next chunk of any rank."""
        for size in (700, 1024, 1500):
            chunks = [re.findall(f"(?s).{{1,{size}}}", run) for run in make_runs(sample("v1_level2.log"), 2)]
            unfinished, lines = "", []
            for rank, chunk in ((rank, chunk) for pair in zip(*chunks) for rank, chunk in enumerate(pair)):
                *whole, unfinished = (unfinished + chunk).split("\n")
                lines += [f"[1,{rank}]<stderr>: {line}\n" for line in whole]
            reading = read("".join(lines))
            self.assertIn("VRAM_TRACE_FILE=vram.%", reading.error or reading.notes)
            self.assertTrue(reading.error or all(process["mixed"] for process in reading.processes))

    def test_first_line_that_lost_its_label_changes_no_rank(self):
        for name, label in itertools.product(("cntk_windows.log", "plain.trace"), RANK_LABELS.values()):
            with self.subTest(name=name, label=label):
                text = sample(name)
                reading = read(text.splitlines()[-2] + "\n" + label_two_ranks(label, text))
                self.assertEqual([reading.get_content(1), reading.get_content(2)], [read(text).get_content()] * 2)

    def test_number_in_the_output_of_an_unlabelled_run_is_no_rank(self):
        text = sample("v1_level1.log")
        self.assert_matches_clean(text.replace("Allocating", "7: Allocating"), text)


class NameLabels(ReaderTest):
    def test_each_name_is_a_process(self):
        for name, (form, get_prefix) in itertools.product(TEXT_SAMPLES, NAME_LABELS.items()):
            with self.subTest(name=name, form=form):
                self.assert_matches_clean(merge(make_runs(sample(name), 3), get_prefix), sample(name), 3)

    def test_logs_with_no_header_are_separated_too(self):
        text = remove_header(sample("v1_level1.log"))
        forms = {**NAME_LABELS, "grep -n": lambda p, i: f"logs/r{p}.log:{i}:"}
        for (form, get_prefix), seed in itertools.product(forms.items(), (3, None)):
            with self.subTest(form=form, seed=seed):
                self.assert_matches_clean(merge([text] * 3, get_prefix, seed), text, 3)

    def test_process_is_named_by_its_label(self):
        runs = make_runs(sample("v1_level1.log"), 3)
        for form, label in (("compose", "worker-1"), ("kubectl", "pod/train-7d4b9-x1k/main"),
                            ("journald", "node7 solver 4711"), ("a rank after a name", "job 1")):
            self.assertIn(label, [process["label"] for process in read(merge(runs, NAME_LABELS[form])).processes])
        log = self.write("job.out", merge(runs, NAME_LABELS["compose"]))
        report = subprocess.run([os.environ["VRAM"], "report", log], capture_output=True, text=True, check=True)
        self.assertIn("worker-2 gpu:0", report.stdout)

    def test_timestamps_do_not_split_a_process(self):
        for name, (form, get_prefix) in itertools.product(TEXT_SAMPLES, TIMESTAMPS.items()):
            with self.subTest(name=name, form=form):
                text = sample(name)
                self.assert_matches_clean(merge([text], lambda p, i, get=get_prefix: get(i)), text)

    def test_program_output_may_follow_a_label(self):
        texts = [run.replace("\nFreed", "\nloss 3: Freed") for run in make_runs(sample("v1_level2.log"), 3)]
        self.assert_matches_clean(merge(texts, NAME_LABELS["compose"]), sample("v1_level2.log"), 3)

    def test_thousands_of_labels(self):
        reading = read(merge(["a 1 8\na 2 4\nf 1\n"] * 2000, NAME_LABELS["compose"]))
        self.assertEqual((len(reading.processes), reading.get_stats(1999)[:5]), (2000, (2, 1, 0, 12, 4)))

    def test_other_members_of_a_json_line_are_its_label(self):
        text = sample("v1_level2.log")
        lines = interleave([run.splitlines() for run in make_runs(text, 3)], 1)
        records = ({"message": line, "kubernetes": {"pod_name": f"train-{p}"}} for p, line in lines)
        self.assert_matches_clean("".join(json.dumps(record) + "\n" for record in records), text, 3)


class VaryingPrefixes(ReaderTest):
    def merge_one(self, text, form):
        return merge([text], lambda p, i: VARYING_TEXT[form](i))

    def test_only_run_in_progress_owns_every_label(self):
        for form in VARYING_TEXT:
            with self.subTest(form):
                self.assert_matches_clean(self.merge_one(sample("v1_level2.log"), form), sample("v1_level2.log"))

    def test_alternating_labels_with_no_trailer_are_rejected(self):
        text = sample("v1_level1.log")
        unfinished = text[:text.index("libvram end")]
        self.assert_rejected(read(self.merge_one(unfinished, "level")), "line 5 goes back to an earlier label")
        two_pods = merge([unfinished, remove_header(unfinished)], NAME_LABELS["kubectl"], seed=4)
        self.assertIn("libvram log", two_pods.splitlines()[0])
        self.assert_rejected(read(two_pods), "goes back to an earlier label")

    def test_unknown_label_among_several_runs_is_rejected(self):
        text = merge(make_runs(sample("v1_level1.log"), 3), lambda p, i: f"x{i} <n{p}> ")
        self.assertRegex(read(text).error, r'line \d+ has the label "x\d+ n\d", under which no log starts')

    def test_free_under_another_label_is_rejected(self):
        for name in ("plain.trace", "rmm_6col_made.csv"):
            with self.subTest(name):
                self.assertRegex(read(self.merge_one(sample(name), "step")).error,
                                 r"line \d+ frees a block that was allocated under another label")

    def test_no_varying_prefix_gives_other_figures_without_a_message(self):
        for name, form in itertools.product(TEXT_SAMPLES, VARYING_TEXT):
            with self.subTest(name=name, form=form):
                reading = read(self.merge_one(sample(name), form))
                if not reading.error and not reading.malformed_count:
                    self.assertEqual((len(reading.processes), reading.get_stats()), (1, read(sample(name)).get_stats()))

    def test_unlabelled_runs_at_once_are_rejected(self):
        texts = make_runs(sample("v1_level1.log"), 2)
        first, second = (text.splitlines(keepends=True) for text in texts)
        self.assert_rejected(read("".join(first[:4] + second + first[4:])),
                             f"line {len(first + second)} ends another run", "--tag-output")
        ranked = [text.replace("; Start", f"; Rank = {rank}; Start").splitlines(keepends=True)
                  for rank, text in enumerate(texts)]
        self.assert_rejected(read("".join(ranked[0][:1] + ranked[1][:5])), "lines 1 and 2 start two ranks")


class ProcessKey(ReaderTest):
    def test_key_separates_processes_under_any_prefix(self):
        forms = {"none": lambda i: "", **TIMESTAMPS, **VARYING_TEXT}
        for name, (form, get_prefix) in itertools.product(LINE_LOGS[:3], forms.items()):
            with self.subTest(name=name, form=form):
                runs = [add_process_key(run) for run in make_runs(sample(name), 3)]
                self.assert_matches_clean(merge(runs, lambda p, i, get=get_prefix: get(i)), sample(name), 3)

    def test_key_separates_logs_with_no_header(self):
        runs = [remove_header(add_process_key(run)) for run in make_runs(sample("v1_level1.log"), 3)]
        self.assert_matches_clean(merge(runs, lambda p, i: ""), remove_header(sample("v1_level1.log")), 3)

    def test_line_that_lost_its_key_is_malformed(self):
        text = re.sub(r"(Freed.*); Process.*", r"\1", add_process_key(sample("v1_level1.log")), count=1)
        reading = read(text)
        self.assertIn("line 12 lacks the Process key", reading.notes)
        self.assertEqual((len(reading.processes), reading.malformed_count), (1, 1))


if __name__ == "__main__":
    unittest.main()
