"""Find the fastest token-merging model that keeps to the user's accuracy budget."""
