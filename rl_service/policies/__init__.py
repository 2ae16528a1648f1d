"""Things that choose actions, and their exported forms."""
