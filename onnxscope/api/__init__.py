"""What users call. The command line calls only this."""
