"""Long runs: durable run directories, jobs on any executor, progress and cancellation."""
