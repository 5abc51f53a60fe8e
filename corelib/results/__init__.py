"""Result folders and their records. It needs no imaging library."""
