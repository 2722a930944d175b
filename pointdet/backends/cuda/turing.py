"""Tensor cores on Turing (sm_75), for which Triton 3.6 emits none.

A kernel that multiplies halves is compiled for Ampere instead, without the asynchronous copies of
a pipeline. Its PTX then has only a few instructions that Turing lacks, and each is written out here
in Turing's own. A kernel with any other is compiled for Turing, and has no tensor cores.
"""

import re

ARCH, AMPERE = 75, 80

_HALF_PRODUCT = re.compile(
    r"mma\.sync\.aligned\.m16n8k16\.row\.col\.f32\.f16\.f16\.f32\s+"
    r"(\{[^}]*\}),\s*\{([^,]*,[^,]*),([^}]*)\},\s*\{([^,]*),([^}]*)\},\s*(\{[^}]*\});"
)
_SHORT_PRODUCT = "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
_AMPERE_ONLY = re.compile(r"redux\.sync|cp\.async|mbarrier\.|\.(bf16|tf32|NaN\.)|\b(max|min)\.f16")
_REWRITES = (
    (re.compile(rf"\.target sm_{AMPERE}\b"), f".target sm_{ARCH}"),
    # A product of depth 16 is two of depth 8, of which the second adds to the first.
    (
        _HALF_PRODUCT,
        rf"{_SHORT_PRODUCT} \1, {{\2}}, {{\4}}, \6; {_SHORT_PRODUCT} \1, {{\3}}, {{\5}}, \1;",
    ),
    # Two floats are rounded one by one, and then packed with the first in the upper half.
    (
        re.compile(r"cvt\.rn\.f16x2\.f32\s+([^,]+),([^,]+),([^;]+);"),
        r"{ .reg .b16 low, high; cvt.rn.f16.f32 high, \2; cvt.rn.f16.f32 low, \3; "
        r"mov.b32 \1, {low, high}; }",
    ),
    # A maximum must keep a NaN, or else an overflow before a ReLU would go unnoticed.
    (
        re.compile(r"(max|min)\.NaN\.f32\s+([^,]+),([^,]+),([^;]+);"),
        r"{ .reg .pred either; setp.nan.f32 either, \3, \4; \1.f32 \2, \3, \4; "
        r"@either mov.b32 \2, 0x7FFFFFFF; }",
    ),
)


def from_ampere(ptx: str) -> str | None:
    """Returns Ampere's PTX rewritten for Turing, or None if it does more than Turing can."""
    if not 0 < len(_HALF_PRODUCT.findall(ptx)) == ptx.count("mma.sync"):
        return None
    for pattern, replacement in _REWRITES:
        ptx = pattern.sub(replacement, ptx)
    return None if _AMPERE_ONLY.search(ptx) else ptx
