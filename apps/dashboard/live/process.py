"""Prepare the process that renders a busy lab's pages. This is imported before Django is loaded."""

import multiprocessing
import os
import threading

import django


def prepare() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    django.setup()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
