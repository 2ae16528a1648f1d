"""A policy held against recorded steps, with no simulator."""
