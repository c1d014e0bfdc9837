"""The SCons build."""
