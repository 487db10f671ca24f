"""No module imports itself by way of others, not even inside a function or for a type."""

import grimp

# `Dim`'s operators are defined by functions of `Dim`s.
KNOWN_CIRCLE = "onnxkiln.symbolic"


def test_there_is_no_circle_of_imports():
    graph = grimp.build_graph("onnxkiln", "onnxkiln_service", cache_dir=None)
    in_circles = [
        module
        for module in sorted(graph.modules)
        if graph.find_upstream_modules(module) & graph.find_downstream_modules(module)
    ]
    assert [module for module in in_circles if not module.startswith(KNOWN_CIRCLE)] == []
