"""A headless game that flies through a world, and its report."""
