"""What a client sends for a job, and how it reads the job's status and logs."""
