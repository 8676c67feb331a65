"""Running a graph on the CPU as its precision would."""
