"""Small things that every part needs: words, files, limits and the operating system."""
