"""Traces array formulas and compiles them. It knows array operations, and no layer by name."""
