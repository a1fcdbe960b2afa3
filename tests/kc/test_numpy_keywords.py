import json

import numpy as np
import pytest

import kc

SCALE = (
    "const K = 1\nconst F = 1.0\nkernel k(n: i32, out y: i32[n]) { for i in 0..n { y[i] = i * K + i32(F) } }"
)


def test_every_keyword_takes_a_numpy_scalar():
    keywords = {
        "kernel": "k",
        "scheduler": "ims",
        "placer": "auto",
        "objective": "time",
        "unroll": 2,
        "split": False,
        "expand": True,
        "pipeline": True,
        "cores": 1,
        "fast_math": True,
        "effort": "low",
        "seed": 3,
    }
    scalars = {name: np.array(value)[()] for name, value in keywords.items()}
    defines = {np.str_("K"): np.uint8(5), "F": np.float32(2.5)}
    given = kc.compile(np.str_(SCALE), np.str_("vliw4"), defines=defines, **scalars)
    plain = kc.compile(SCALE, "vliw4", defines={"K": 5, "F": 2.5}, **keywords)
    assert given.assembly == plain.assembly
    assert json.dumps(given.report) == json.dumps(plain.report)
    assert given.run(n=np.int64(3)).outputs["y"].tolist() == [2, 7, 12]


@pytest.mark.parametrize("value", [np.int64(0), np.float64(2.5), np.array([1, 2])])
def test_a_wrong_numpy_value_is_refused_by_its_keyword(value):
    with pytest.raises(ValueError, match="unroll: expected a whole number"):
        kc.compile(SCALE, "vliw4", unroll=value)
