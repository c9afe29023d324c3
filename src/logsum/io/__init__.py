"""Reading users' tables and skims, and writing results whole."""
