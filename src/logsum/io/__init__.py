"""This package reads users' tables and skims, and writes results."""
