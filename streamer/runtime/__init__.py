"""The trio tasks that carry out the plan, and the objects that a game holds."""
