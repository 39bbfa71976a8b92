"""What the game lays over a world: the player's saved changes, and generated ground. It stays in the game's process."""
