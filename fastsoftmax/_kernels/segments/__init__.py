"""Softmax over the segments of an array's first axis."""
