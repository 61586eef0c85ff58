import graphlib

import grimp


def test_no_modules_import_each_other_even_within_functions():
    graph = grimp.build_graph("apps", "sciencediscovery", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError, which names the modules
