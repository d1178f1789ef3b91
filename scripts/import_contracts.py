"""A contract type for import-linter, whose `acyclic_siblings` misses cycles through an `__init__.py`."""

from graphlib import CycleError, TopologicalSorter

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class AcyclicModulesContract(Contract):
    """Fails if a module imports itself indirectly, even inside a function or under TYPE_CHECKING."""

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        importers = {module: graph.find_modules_that_directly_import(module) for module in graph.modules}
        try:
            TopologicalSorter(importers).prepare()
        except CycleError as error:
            _message, cycle = error.args
            return ContractCheck(kept=False, metadata={"cycle": cycle})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check: ContractCheck) -> None:
        output.print_error(" -> ".join(check.metadata["cycle"]))
