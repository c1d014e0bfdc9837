"""Statements to launches. Every number that a kernel needs is derived here, once."""
