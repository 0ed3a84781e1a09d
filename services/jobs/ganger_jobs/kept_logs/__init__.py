"""The head's copies of finished jobs' logs, for when their hosts are gone."""
