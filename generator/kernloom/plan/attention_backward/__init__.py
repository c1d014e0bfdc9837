"""Attention's gradients, derived or written by hand, with the scores kept on chip."""
