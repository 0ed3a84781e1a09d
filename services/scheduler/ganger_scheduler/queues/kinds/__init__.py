"""The kinds of value that settings take, as each file form spells them."""
