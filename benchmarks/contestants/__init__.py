"""One module a trainer. Each trains a `Job` in its own process, until the stopwatch ends it."""
