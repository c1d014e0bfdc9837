"""The `compute` language: text to typed expression trees."""
