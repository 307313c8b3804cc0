"""What a job runs: functions from folders and settings to a folder and its metrics."""
