"""The parts of Scheduler, one concern each."""
