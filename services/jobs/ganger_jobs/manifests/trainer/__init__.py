"""A TrainJob and its runtime become a list of replica types, which is read like any v1 job's."""
