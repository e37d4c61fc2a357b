"""The settings of a run, and the order in which their defaults apply."""
