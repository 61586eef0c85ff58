import sys

_missed = []


def report(line, met):
    print(line + ("" if met else "   MISSED"), flush=True)
    _missed.extend([line] * (not met))


def finish():
    sys.exit(1 if _missed else 0)
