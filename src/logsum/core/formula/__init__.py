"""This package holds the formula language. Formulas are parsed and checked, and never executed."""
