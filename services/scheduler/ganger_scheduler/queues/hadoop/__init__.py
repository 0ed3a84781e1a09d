"""YARN's form of the queue file, capacity-scheduler.xml."""
