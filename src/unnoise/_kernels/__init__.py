"""Compiled steps and drivers. They know only arrays; callers check the input."""
