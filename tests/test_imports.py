"""The package's files can be read in order: none needs another that needs it."""

import grimp
import numpy as np
from scipy.sparse.csgraph import connected_components


def circles(graph):
    """Each set of modules that all reach one another through imports."""
    modules = sorted(graph.modules)
    imports = [[graph.direct_import_exists(importer=a, imported=b) for b in modules] for a in modules]
    n_sets, labels = connected_components(np.array(imports), connection="strong")
    sets = [[module for module, own in zip(modules, labels, strict=True) if own == k] for k in range(n_sets)]
    return [members for members in sets if len(members) > 1]


def test_no_files_import_each_other_in_a_circle():
    # grimp reads the source, so an import inside a function counts like any other.
    graph = grimp.build_graph("dicefactory", exclude_type_checking_imports=True, cache_dir=None)
    assert "dicefactory.data.counts" in graph.modules
    found = circles(graph)
    assert not found, "\n".join(f"These import each other: {', '.join(members)}" for members in found)
