import importlib


def has_benchmarks() -> bool:
    """Task packs may be taken out of an installation. Campaigns, even those of a pack, work without them."""
    try:
        importlib.import_module("apps.benchmarks")
    except ImportError:
        return False
    return True
