"""Checks an engine against the plain FP32 reference, layer by layer and box by box."""

from pointdet.checks.verification.report import describe
from pointdet.checks.verification.verdict import Verdict, compare, verify

__all__ = ["Verdict", "compare", "describe", "verify"]
