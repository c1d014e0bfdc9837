"""YAML files to frozen dataclasses, with a place for every value."""
