"""Cut a small model that shows a fault out of a large one."""
