import copy
import pickle

from lang.middle.ir import Const
from lang.middle.opcodes import OPCODES
from lang.signature import Element
from lang.types import F32, I32, Kind, Type

I64 = Type(Kind.SIGNED, 64)


def test_equal_types_are_one_object_however_they_are_made():
    assert Type(Kind.SIGNED, 32) is I32
    assert pickle.loads(pickle.dumps(F32)) is F32
    assert copy.deepcopy(I32) is I32
    assert Type(Kind.SIGNED, 32, lanes=2) is not I32


def test_limits_follow_from_kind_and_width():
    assert (I64.min, I64.max, I64.wrap(2**63)) == (-(2**63), 2**63 - 1, -(2**63))
    assert Element.U8.limits == (0, 255)
    assert Element.U8.storage.wrap(-1) == 255
    assert Element.I16.promoted is I32


def test_constants_of_different_types_differ():
    assert Const(3) == Const(3, I32)
    assert Const(3) != Const(3, I64)
    assert Const(0.0, F32) != Const(-0.0, F32)


def test_a_result_is_as_wide_as_its_operands_unless_it_is_a_condition():
    assert OPCODES["shl"].result_type(I64, I32) is I64
    assert OPCODES["lt"].result_type(I64, I64) is I32
    assert OPCODES["select"].result_type(I32, F32) is F32
    assert OPCODES["itof"].result_type(I64, I64) is F32
