"""The `streamer` command: arguments and printing."""
