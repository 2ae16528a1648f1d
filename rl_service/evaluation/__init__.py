"""Running policies on seeded episodes, and judging the result."""
