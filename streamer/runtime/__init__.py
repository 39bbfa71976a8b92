"""The game's side: what it calls, what it has been given, and the threads that run its decoders.

The game's thread takes no lock here. It posts commands to a queue, and finds the core's answers in plain containers,
where the `session` has put them from another thread.
"""
