"""The reader: it answers the plan's batches from a VFS, in this process or in a child, and knows nothing of windows."""
