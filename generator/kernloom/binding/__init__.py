"""The modules that every generated Python package carries. They import nothing outside the standard library."""
