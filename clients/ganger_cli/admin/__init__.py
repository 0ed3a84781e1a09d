"""What an admin does on a host: certificates, units, backups, and joining a cluster."""
