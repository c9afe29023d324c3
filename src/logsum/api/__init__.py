"""The public functions, on data frames."""
