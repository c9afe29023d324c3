"""The fitted proposal: day plans drawn under a fitted value function, with a floor under every decision."""
