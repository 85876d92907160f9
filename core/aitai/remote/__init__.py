"""A backend's calls as folders, for machines that can only be given a command to run."""
