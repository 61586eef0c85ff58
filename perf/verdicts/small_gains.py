"""Rounds with a true gain of 0, 1% and 2%, on an idle machine and beside two busy processes."""

import collections
import contextlib
import json
import math
import statistics
import subprocess
import sys
import time

from perf.targets import report
from perf.verdicts.campaign import Trial, log_ratios
from tests import sample

# Each takes about 0.2 s. The candidate does SHARE of the work, so the whole process gains a little less than is named.
WORKLOADS = {
    "JSON, in Python": """
import json
rows = [{"a": i, "b": str(i), "c": [i, i / 3]} for i in range(400)]
for _ in range(round(200 * SHARE)):
    json.loads(json.dumps(rows))
""",
    "Sorting, in Python": """
numbers = [i * 7919 % 10007 for i in range(4000)]
for _ in range(round(500 * SHARE)):
    sorted(numbers)
""",
    "Sorting, in C": """
#include <stdlib.h>
static int numbers[5000];
static int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
int main(void) {
    for (int turn = 0; turn < (int)(400 * SHARE + 0.5); turn++) {
        for (int i = 0; i < 5000; i++) numbers[i] = rand() % 100000;
        qsort(numbers, 5000, sizeof(int), order);
    }
    return numbers[0] > numbers[1];
}
""",
    "A loop, in Python": """
total = 0
for i in range(round(1_500_000 * SHARE)):
    total += i * i % 7
""",
}
ROUNDS = {0: 13, 1: 4, 2: 4}  # for each true gain in per cent, on each workload under each load
HYPERFINE_ROUNDS = {0: 2, 1: 1, 2: 2}
SERIAL_PAIRS = 10  # before each gain's rounds, and after the last
T_CRITICAL = 2.42  # Welch's test, one-sided at 1%, with about 40 degrees of freedom


def main(folder, share):
    verdicts, by_hyperfine = collections.defaultdict(list), collections.defaultdict(list)
    for busy in (2, 0):
        with _busy_processes(busy):
            for name, source in WORKLOADS.items():
                serial, shared = _serial_noise(folder, source), []
                for gain, rounds in ROUNDS.items():
                    for number in range(math.ceil(rounds * share)):
                        trial, began = _trial(folder, source), time.monotonic()
                        judgement = trial.round(_files(source, gain, remark="another"))
                        verdicts[gain].append(judgement.assessment)
                        shared += [pair for pair in judgement.pairs if pair.concurrent and not gain]
                        if number < HYPERFINE_ROUNDS[gain] * share:
                            by_hyperfine[gain].append(_hyperfine(folder, source, gain, time.monotonic() - began))
                    serial += _serial_noise(folder, source)
                apart, at_once = (100 * statistics.stdev(log_ratios(pairs)) for pairs in (serial, shared))
                spreads = f"{apart:.1f}% back to back, {at_once:.2f}% at once, 1/{apart / at_once:.0f}"
                spreads += "; without outliers {:.1f}% and {:.2f}%".format(*map(_robust_spread, (serial, shared)))
                report(f"{name}, {busy} busy: a pair's spread is {spreads}", 8 * at_once <= apart)

    for gain, (least, most, most_pairs) in {0: (0, 0.03, 60), 1: (0.8, 1, 60), 2: (0.9, 1, 16)}.items():
        rounds, theirs = verdicts[gain], by_hyperfine[gain]
        passed, pairs = sum(one.verdict == "PASS" for one in rounds), statistics.fmean(one.pairs for one in rounds)
        serial = [one.pairing.reason for one in rounds if one.pairing.mode == "serial"]
        found = statistics.median(one.gain for one in rounds if one.gain is not None)
        report(
            f"{gain}% less work: {passed} of {len(rounds)} pass, in {pairs:.1f} pairs, with a median of {found:+.2f}%; "
            f"hyperfine finds a gain in {sum(theirs)} of {len(theirs)}; {len(serial)} went serial {set(serial) or ''}",
            least <= passed / len(rounds) <= most and pairs <= most_pairs,
        )


def _robust_spread(pairs):
    """The median absolute deviation, scaled to match the standard deviation of normal noise."""
    centre = statistics.median(ratios := log_ratios(pairs))
    return 100 * statistics.median(abs(ratio - centre) for ratio in ratios) / 0.6745


def _files(source, gain, remark="one"):
    if "#include" in source:
        return {"work.c": f"/* {remark} */\n#define SHARE {1 - gain / 100}\n{source}"}
    return {"work.py": f"# {remark}\nSHARE = {1 - gain / 100:.2f}\n{source}"}


def _commands(source):
    if "#include" in source:
        return {"build_command": ["cc", "-O2", "work.c", "-o", "work"], "measure_command": ["./work"]}
    return {"measure_command": [sys.executable, "-S", "work.py"]}


def _trial(folder, source, **settings):
    return Trial(folder, _files(source, 0), **_commands(source), **settings)


def _serial_noise(folder, source):
    trial = _trial(folder, source, pairing="serial", repetitions=SERIAL_PAIRS)
    return trial.round(_files(source, 0, remark="another")).pairs


def _hyperfine(folder, source, gain, seconds):
    """Given as long as our round took, do its samples show a gain?"""
    commands, lines = _commands(source), []
    for side, files in {"a": _files(source, 0), "b": _files(source, gain, remark="another")}.items():
        sample.write(folder / side, files)
        subprocess.run(commands.get("build_command", ["true"]), cwd=folder / side, check=True)
        *program, work = commands["measure_command"]
        lines.append(" ".join([*program, str(folder / side / work)]))

    def times(runs):
        options = ["-N", "--style=none", f"--runs={runs}", f"--export-json={folder}/hyperfine.json"]
        subprocess.run(["hyperfine", *options, *lines], check=True, capture_output=True)
        return [result["times"] for result in json.loads((folder / "hyperfine.json").read_text())["results"]]

    first, second = times(max(5, round(seconds / sum(map(statistics.fmean, times(2))))))
    error = math.sqrt((statistics.variance(first) + statistics.variance(second)) / len(first))
    return (statistics.fmean(first) - statistics.fmean(second)) / error > T_CRITICAL


@contextlib.contextmanager
def _busy_processes(count):
    spinners = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True) for _ in range(count)
    ]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
