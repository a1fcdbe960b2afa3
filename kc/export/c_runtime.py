"""The language's built-ins, and its wrapping arithmetic, as C functions without undefined behaviour."""

from __future__ import annotations

import re
from collections.abc import Iterable

PREFIX = "kc_"

# By name: the parameters and the value. Each uses only those before it.
_INTEGER = {
    "add": ("a b", "(int32_t)((uint32_t)a + (uint32_t)b)"),
    "sub": ("a b", "(int32_t)((uint32_t)a - (uint32_t)b)"),
    "mul": ("a b", "(int32_t)((uint32_t)a * (uint32_t)b)"),
    "neg": ("a", "kc_sub(0, a)"),
    "div": ("a b", "b == -1 ? kc_neg(a) : a / b"),
    "rem": ("a b", "b == -1 ? 0 : a % b"),
    "shl": ("a k", "(int32_t)((uint32_t)a << k)"),
    "shr": ("a k", "(int32_t)((uint32_t)a >> k)"),
    "mac": ("acc a b", "kc_add(acc, kc_mul(a, b))"),
    "msu": ("acc a b", "kc_sub(acc, kc_mul(a, b))"),
    "min": ("a b", "a < b ? a : b"),
    "max": ("a b", "a > b ? a : b"),
    "abs": ("a", "a < 0 ? kc_neg(a) : a"),
    "clamp": ("x low high", "kc_min(kc_max(x, low), high)"),
    "sat8": ("x", "kc_clamp(x, INT8_MIN, INT8_MAX)"),
    "sat16": ("x", "kc_clamp(x, INT16_MIN, INT16_MAX)"),
    "sat32": ("wide", "wide < INT32_MIN ? INT32_MIN : wide > INT32_MAX ? INT32_MAX : (int32_t)wide"),
    "sadd": ("a b", "kc_sat32((int64_t)a + b)"),
    "ssub": ("a b", "kc_sat32((int64_t)a - b)"),
    "qproduct": ("a b", "(int16_t)a * (int16_t)b"),
    "qmul": ("a b", "kc_sadd(kc_qproduct(a, b), kc_qproduct(a, b))"),
    "qmac": ("acc a b", "kc_sadd(acc, kc_qmul(a, b))"),
    "qmsu": ("acc a b", "kc_ssub(acc, kc_qmul(a, b))"),
    "qround": ("x", "kc_sadd(x, 0x8000) >> 16"),
    "qmul31": ("a b", "kc_sat32(((int64_t)a * b + 0x40000000) >> 31)"),
    "mulhi": ("a b", "(int32_t)(((int64_t)a * b) >> 32)"),
    "ult": ("a b", "(uint32_t)a < (uint32_t)b"),
    "udiv": ("a b", "(int32_t)((uint32_t)a / (uint32_t)b)"),
    "umod": ("a b", "(int32_t)((uint32_t)a % (uint32_t)b)"),
    "umulhi": ("a b", "(int32_t)(((uint64_t)(uint32_t)a * (uint32_t)b) >> 32)"),
    "clz64": ("wide", "wide ? __builtin_clzll((uint64_t)wide) : 64"),
    "clz": ("x", "x ? __builtin_clz((uint32_t)x) : 32"),
    "popcount": ("x", "__builtin_popcount((uint32_t)x)"),
    "swap": ("x mask k", "(kc_shr(x, k) & mask) | kc_shl(x & mask, k)"),
    "bitrev": (
        "x",
        "kc_swap(kc_swap(kc_swap((int32_t)__builtin_bswap32((uint32_t)x), 0x0F0F0F0F, 4),"
        " 0x33333333, 2), 0x55555555, 1)",
    ),
    "rotl": ("x k", "kc_shl(x, k & 31) | kc_shr(x, kc_neg(k) & 31)"),
    "ftoi": (
        "real",
        "real != real ? 0 : real >= 2147483648.0f ? INT32_MAX"
        " : real < -2147483648.0f ? INT32_MIN : (int32_t)real",
    ),
    "trips": (
        "low high step",
        "low < high ? (int32_t)(((uint32_t)high - (uint32_t)low - 1) / (uint32_t)step + 1) : 0",
    ),
}
_WIDE = {
    "add64": ("a b", "(int64_t)((uint64_t)a + (uint64_t)b)"),
    "sub64": ("a b", "(int64_t)((uint64_t)a - (uint64_t)b)"),
    "mul64": ("a b", "(int64_t)((uint64_t)a * (uint64_t)b)"),
    "neg64": ("a", "kc_sub64(0, a)"),
    "div64": ("a b", "b == -1 ? kc_neg64(a) : a / b"),
    "rem64": ("a b", "b == -1 ? 0 : a % b"),
    "shl64": ("a k", "(int64_t)((uint64_t)a << k)"),
    "shr64": ("a k", "(int64_t)((uint64_t)a >> k)"),
    "min64": ("a b", "a < b ? a : b"),
    "max64": ("a b", "a > b ? a : b"),
    "abs64": ("a", "a < 0 ? kc_neg64(a) : a"),
    "clamp64": ("x low high", "kc_min64(kc_max64(x, low), high)"),
}
_FLOAT = {
    "fmac": ("acc a b", "acc + a * b"),
    "fmsu": ("acc a b", "acc - a * b"),
    "fmin": ("a b", "a < b ? a : b"),
    "fmax": ("a b", "a > b ? a : b"),
    "fclamp": ("x low high", "kc_fmin(kc_fmax(x, low), high)"),
    "fabs": ("x", "__builtin_fabsf(x)"),
    **{f"f{name}": ("x", f"__builtin_{name}f(x)") for name in ("exp", "log", "sqrt")},
}
# By its name, the type of a parameter that does not have the function's own.
_PARAMETER_TYPES = {"wide": "int64_t", "real": "float"}


def runtime_definitions(code: Iterable[str]) -> list[str]:
    """Return the definitions of the functions that `code` calls, and of those that they call."""
    needed = set(_calls("\n".join(code)))
    found = []
    for c_type, table in (("float", _FLOAT), ("int64_t", _WIDE), ("int32_t", _INTEGER)):
        for name, (parameters, value) in reversed(table.items()):
            if name in needed:
                needed.update(_calls(value))
                declared = ", ".join(f"{_PARAMETER_TYPES.get(p, c_type)} {p}" for p in parameters.split())
                found.append(f"static inline {c_type} {PREFIX}{name}({declared}) {{ return {value}; }}")
    return found[::-1]


def _calls(code: str) -> list[str]:
    return re.findall(rf"\b{PREFIX}(\w+)\(", code)
