"""Other programs' files, brought into a world."""
