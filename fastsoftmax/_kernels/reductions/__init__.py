"""The loops of the array functions, one for each shape of work."""
