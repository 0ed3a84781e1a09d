"""Evictions. `eligibility` says who may be evicted, and `victims` chooses among them."""
