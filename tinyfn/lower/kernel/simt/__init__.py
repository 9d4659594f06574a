"""Schedules for machines with many scalar threads, in groups that share memory."""
