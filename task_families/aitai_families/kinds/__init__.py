"""Other ways to set a family's task: write the data, messy data, and repair a job."""
