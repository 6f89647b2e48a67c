"""The private names of aiokafka that the connector uses. When its pin moves, this says which have gone."""

import ast
import importlib
import inspect
import pkgutil
from pathlib import Path

from sidecar.connectors import kafka

# By the class of ours that inherits them.
INHERITED = {
    "cluster.Cluster": {"_md_synchronizer", "_md_update_fut", "_metadata_update", "_sync_task", "_topics"},
    "connection.Connection": {
        "_client_id",
        "_handle_frame",
        "_loop",
        "_next_correlation_id",
        "_protocol",
        "_request_timeout",
        "_requests",
        "_versions",
    },
    "group.Group": {
        "_coordination_task",
        "_heartbeat_task",
        "_on_join_complete",
        "_on_join_prepare",
        "_perform_assignment",
        "_push_error_to_user",
        "_send_req",
        "_stop_heartbeat_task",
    },
    "parsers._LenientBatch": {"_buffer", "_pos", "_read_msg"},
    "parsers._OldBatch": {
        "_buffer",
        "_compression_type",
        "_decompress",
        "_magic",
        "_read_header",
        "_read_key_value",
    },
}


def private_names(kind):
    """The methods that a class defines and the attributes that it uses."""
    nodes = list(ast.walk(ast.parse(inspect.getsource(kind))))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def test_each_inherited_private_name_still_exists_and_no_other_is_used():
    found = {}
    for entry in pkgutil.iter_modules(kafka.__path__):
        module = importlib.import_module(f"{kafka.__name__}.{entry.name}")
        for name, kind in inspect.getmembers(module, inspect.isclass):
            bases = [base for base in kind.__mro__ if base.__module__.startswith("aiokafka.")]
            if bases and kind.__module__ == module.__name__ and (ours := private_names(kind)):
                found[f"{entry.name}.{name}"] = ours & set().union(*map(private_names, bases))
    assert {name: shared for name, shared in found.items() if shared} == INHERITED


def test_only_the_code_that_reads_and_writes_batches_imports_private_classes():
    importers = {
        file.name
        for file in Path(kafka.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("aiokafka")
        if any(alias.name.startswith("_") for alias in node.names)
    }
    assert importers == {"batches.py", "parsers.py"}
