"""The kernels in cases/, against the results and faults that are written beside them."""

from pathlib import Path

import pytest

from atlasasm.isa.table import OPCODES
from support.cases import read_cases
from support.engines import every_setup

FILES = sorted((Path(__file__).parent / "cases").glob("*.atl"))
CASES = [case for path in FILES for case in read_cases(path)]


@every_setup
@pytest.mark.parametrize("case", CASES, ids=str)
def test_case(case, setup):
    case.check(setup)


def test_each_fault_of_an_instruction_has_a_case():
    kinds = {kind for opcode in OPCODES.values() for kind in opcode.faults}
    kinds |= {"UninitializedRegister", "TypeMismatch"}
    assert kinds == {case.fault[0].partition(":")[0] for case in CASES if case.fault}
