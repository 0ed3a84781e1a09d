"""`python -m ganger.rsh [SSH OPTIONS] HOST COMMAND...`: the remote shell inside a job.

HOST is a replica of the job that GANGER_JOB_UID names. As with ssh, the words of COMMAND are joined
for a shell, the exit code is the command's, and 255 means that it could not be run. The command
runs on through a restart of any service or agent, and this program waits for it.
"""
