"""The formula language: parsed and checked, never executed."""
