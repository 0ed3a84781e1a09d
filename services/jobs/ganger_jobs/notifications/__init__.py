"""Sends the notifications that the reconciler has stored, as webhooks and mail."""
