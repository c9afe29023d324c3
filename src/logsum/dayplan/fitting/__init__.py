"""This package chooses the landmarks of a run with fitted values, and measures their error."""
