"""Room that is kept for waiting gangs, so that later work cannot starve them."""
