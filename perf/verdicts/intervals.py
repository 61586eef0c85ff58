"""Does the final's interval hold the gain that many back-to-back pairs show? And does an honest reported gain pass?"""

import itertools
import math
import statistics
import subprocess
import sys

from perf.targets import report
from perf.verdicts.campaign import Trial, log_ratios
from tests import sample

REFERENCE_PAIRS = 200
RELEASES = {
    ("packaging", "25.0", "26.0"): """
from packaging.specifiers import SpecifierSet
from packaging.version import Version
texts = [f"{a}.{b}.{c}{tail}" for a in range(8) for b in range(20) for c in range(10) for tail in ("", "rc1", ".post2")]
sorted(map(Version, texts))
list(SpecifierSet(">=2.3,!=4.*,<7").filter(texts))
""",
    ("tomli", "1.0.0", "2.0.1"): """
import tomli
lines = ["[table{0}]", 'name = "item {0}"', "sizes = [1, 2.5, {0}]", "when = 2024-01-02T03:04:05Z"]
tomli.loads("\\n".join(line.format(number) for number in range(4000) for line in lines))
""",
}
# Both sides run the same instructions. Only the part of the table that they read differs.
RANDOM_READS = """
static unsigned table[1 << 20];
int main(void) {
    volatile unsigned mask = BYTES / sizeof(unsigned) - 1;
    unsigned at = 1, within = mask;
    for (unsigned i = 0; i < 1 << 20; i++) table[i] = i * 2654435761u;
    for (unsigned i = 0; i < 20000000; i++) at = table[(at >> 7 ^ i * 40503u) & within];
    return at == 7;
}
"""
A_THIRD = """
import json, sys, time
rows = [{"a": i, "b": str(i), "c": [i, i / 3]} for i in range(400)]
def work(turns):
    for _ in range(turns):
        json.loads(json.dumps(rows))
work(180)
began = time.perf_counter()
work(round(100 * SHARE))
json.dump({"seconds": time.perf_counter() - began}, open(sys.argv[1], "w"))
"""


def main(folder, share):
    for (name, *versions), workload in RELEASES.items():
        sides = [_installed(folder / f"{name}-{version}", f"{name}=={version}", workload) for version in versions]
        _compare(f"{name} {' to '.join(versions)}", folder, *sides, share, measure_command="{python} -S work.py")
    sides = [{"work.c": f"#define BYTES {size}\n{RANDOM_READS}"} for size in (2**20, 2**18)]
    commands = {"build_command": "cc -O2 work.c -o work", "measure_command": "./work"}
    _compare("Random reads in C, of 1 MB and then 256 kB", folder, *sides, share, **commands)


def reported(folder, share):
    metric = {"metric_key": "seconds", "metric_unit": "s", "direction": "minimize"}
    finals = []
    for _ in range(math.ceil(3 * share)):
        trial = Trial(
            folder, {"work.py": f"SHARE = 1\n{A_THIRD}"}, measure_command="{python} -S work.py {result}", **metric
        )
        trial.round({"work.py": f"SHARE = 0.85\n{A_THIRD}"})
        finals.append(trial.final().assessment)
        print(" ", finals[-1].message)
    passed = sum(final.verdict == "PASS" for final in finals)
    report(
        f"15% of a third of the process, by perf_counter: {passed} of {len(finals)} finals pass", passed == len(finals)
    )


def _installed(target, requirement, workload):
    options = ["--quiet", "--disable-pip-version-check", "--no-compile", f"--target={target}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, requirement], check=True, capture_output=True)
    sample.write(target, {"work.py": workload})
    return target


def _compare(title, folder, baseline, candidate, share, **commands):
    trial = Trial(folder, baseline, **commands)
    first, final = trial.round(candidate).assessment, trial.final().assessment
    if not final.interval_pct:
        report(f"{title}: the round says “{first.message}”, and the final “{final.message}”", False)
        return
    reference = Trial(folder, baseline, **commands, pairing="serial", repetitions=round(REFERENCE_PAIRS * share))
    ratios = log_ratios(reference.round(candidate).pairs)
    typical = statistics.median((a + b) / 2 for a, b in itertools.combinations_with_replacement(ratios, 2))
    gain, (low, high) = -100 * math.expm1(-typical), final.interval_pct
    error = 200 * math.exp(-typical) * statistics.stdev(ratios) / math.sqrt(len(ratios))
    report(
        f"{title}: {len(ratios)} back-to-back pairs show {gain:.1f}% ± {error:.1f}; "
        f"the final is {final.pairing.mode}, and says {final.gain:.1f}% ({low:.1f} to {high:.1f})",
        low <= gain <= high,
    )
