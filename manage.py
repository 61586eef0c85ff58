#!/usr/bin/env python3
import sys

from sciencediscovery.startup import manage

if __name__ == "__main__":
    manage(sys.argv[1:])
