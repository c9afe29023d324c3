"""Fitted values: choosing landmarks, and measuring their error."""
