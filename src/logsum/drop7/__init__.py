"""Drop7."""
